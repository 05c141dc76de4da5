// List items for automatic pauses and active overrides, each with the buttons that end it.
//
// `Target` links to the service, queue or rule that its argument applies to.

import type { ActiveOverride, Pause } from "../api/types";
import { ruleOf, undo } from "../format/overrides";
import { OverrideButton } from "../overrides/OverrideButton";
import { RelativeTime, Target } from "./Text";

export const overrideKey = (one: ActiveOverride): string => JSON.stringify(one);

export function Expiry({ at }: { at?: number | null }) {
  return at == null ? (
    <b>has no end</b>
  ) : (
    <>
      ends <RelativeTime at={at} />
    </>
  );
}

/** Shows a pause, or a scale to 0, that comes from a rule, a schedule or the autoscaler. */
export function AutomaticPause({ of }: { of: Pause }) {
  const { service, source, reason, scaledToZero } = of;
  // `rule` names the rule or the schedule, if any. Only a resume with `force` suspends its pause.
  const [rule, queue] = [ruleOf(source), of.queue ?? undefined];
  return (
    <li>
      <div>
        <Target of={of} /> is <b>{scaledToZero ? "scaled to 0" : "paused"}</b> by{" "}
        <bdi>{of.actor}</bdi>
      </div>
      <bdi className="dim">{reason}</bdi>
      <div className="row">
        {scaledToZero ? (
          <OverrideButton override={{ command: "scale", service, queue }} />
        ) : (
          <OverrideButton override={{ command: "resume", service, queue, force: true }} />
        )}
        {rule && (
          <OverrideButton override={{ command: "disable-rule", rule, service }}>
            Switch the {source.startsWith("schedule:") ? "schedule" : "rule"} off
          </OverrideButton>
        )}
      </div>
    </li>
  );
}

export function OverrideItem({ of, canUndo = true }: { of: ActiveOverride; canUndo?: boolean }) {
  // `of.effect` is a phrase from the API, such as "scaled to 4 consumers".
  const { override, at, expiresAt } = of;
  return (
    <li className="sided">
      <div>
        <div>
          {override.rule && override.service && <bdi>Rule {override.rule} on </bdi>}
          <Target of={override} /> is <b>{of.effect}</b> by <bdi>{of.actor}</bdi>
        </div>
        {override.reason && <bdi>{override.reason}</bdi>}
        <div className="dim">
          Sent <RelativeTime at={at} />, and <Expiry at={expiresAt} />
        </div>
      </div>
      {canUndo && <OverrideButton override={undo(of)} />}
    </li>
  );
}

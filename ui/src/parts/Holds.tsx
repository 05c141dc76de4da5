// What holds services: the pauses of rules, and operators' overrides. Each with its way out.

import type { Pause, Standing } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { describe, ruleOf, undo, who } from "../words/orders";
import { Ago, Target } from "./Text";

export const standingKey = (one: Standing): string => JSON.stringify(one);

export function Until({ at }: { at: number | null }) {
  return at === null ? (
    <b>has no end</b>
  ) : (
    <>
      ends <Ago at={at} />
    </>
  );
}

/** A pause, or a scale to 0, that a rule or the autoscaler wants. */
export function RulePause({ of }: { of: Pause }) {
  const { service, source, reason, scaledToZero } = of;
  const [rule, queue] = [ruleOf(source), of.queue ?? undefined];
  return (
    <li>
      <div>
        <Target of={of} /> is <b>{scaledToZero ? "scaled to 0" : "paused"}</b> by{" "}
        <bdi>{who(source)}</bdi>
      </div>
      <bdi className="dim">{reason}</bdi>
      <div className="row">
        {scaledToZero ? (
          <OrderButton order={{ command: "scale", service, queue }} />
        ) : (
          <OrderButton order={{ command: "resume", service, queue, force: true }} />
        )}
        {rule && (
          <OrderButton order={{ command: "disable-rule", rule }}>Switch the rule off</OrderButton>
        )}
      </div>
    </li>
  );
}

export function StandingOverride({ of, canUndo = true }: { of: Standing; canUndo?: boolean }) {
  const { override, at, expiresAt } = of;
  return (
    <li className="sided">
      <div>
        <div>
          <Target of={override} /> is <b>{describe(override)}</b> by{" "}
          <bdi>{who("override", override.by)}</bdi>
        </div>
        {override.reason && <bdi>{override.reason}</bdi>}
        <div className="dim">
          Ordered <Ago at={at} />, and <Until at={expiresAt} />
        </div>
      </div>
      {canUndo && <OrderButton order={undo(of)} />}
    </li>
  );
}

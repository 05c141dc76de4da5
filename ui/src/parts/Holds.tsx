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

export function RulePause({ of }: { of: Pause }) {
  const { service, source, reason } = of;
  return (
    <li>
      <div>
        <Target of={of} /> is <b>paused</b> by <bdi>{who(source)}</bdi>
      </div>
      <bdi className="dim">{reason}</bdi>
      <div className="row">
        <OrderButton
          order={{ command: "resume", service, queue: of.queue ?? undefined, force: true }}
        />
        <OrderButton order={{ command: "disable-rule", rule: ruleOf(source) }}>
          Switch the rule off
        </OrderButton>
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
      {canUndo && <OrderButton order={undo(override)} />}
    </li>
  );
}

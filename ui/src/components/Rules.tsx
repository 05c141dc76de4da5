// The columns of a table of rules, which the page of all rules and a service's page share.

import type { ActiveOverride, Rule } from "../api/types";
import { firstFew } from "../format/concerns";
import { undo } from "../format/overrides";
import { sentence } from "../format/values";
import { OverrideButton } from "../overrides/OverrideButton";
import type { Column } from "./DataTable";
import { Expiry } from "./Pauses";
import { Status } from "./Status";
import { Name, RelativeTime, SignalValues } from "./Text";

/**
 * Shows who switched a rule off or froze it (kept it in its current state), why, and until when.
 */
function DisabledBy({ of: { override, effect, actor, expiresAt } }: { of: ActiveOverride }) {
  const what = `${effect} by ${actor}`;
  return (
    <div>
      <bdi className="remark">
        {sentence(override.reason ? `${what}: ${override.reason}` : what)}
      </bdi>{" "}
      It <Expiry at={expiresAt} />.
    </div>
  );
}

/** Lists the queues of a rule that has a state for each, the most urgent first. */
function QueueStates({ of = [] }: { of: Rule["queues"] }) {
  const states = of.map(({ name, state }) => `${name}: ${state}`);
  return states.length > 0 && <div className="dim">{firstFew(states)}</div>;
}

/**
 * Returns the columns of a table of rules, with `extra` ones before the condition. `serviceOf` gives
 * the one service that a row is about, if there is one. A column's third element sets its layout:
 * `lead` names the row, `prose` wraps, and `actions` has buttons.
 *
 * An `unconfirmed` rule waits for an operator, because a config change would have it pause many
 * services.
 */
export function ruleColumns<T extends Rule>(
  serviceOf: (rule: T) => string | undefined,
  ...extra: Column<T>[]
): Column<T>[] {
  return [
    ["Rule", (rule) => <Name of={rule.name} />, "lead"],
    [
      "State",
      (rule) => (
        <>
          <Status of={rule.state} /> {rule.dryRun && <Status of="dry run" />}
          {rule.state === "unconfirmed" && (
            <div>
              <OverrideButton isPrimary override={{ command: "confirm-rule", rule: rule.name }} />
            </div>
          )}
          {rule.since != null && (
            <div className="dim">
              fired <RelativeTime at={rule.since} />
            </div>
          )}
        </>
      ),
    ],
    ...extra,
    [
      "When",
      (rule) => (
        <>
          {rule.when == null ? "A policy, written in Rust" : <code>{rule.when}</code>}
          <QueueStates of={rule.queues} />
          <SignalValues of={rule.signals} />
          {rule.heldBy && <DisabledBy of={rule.heldBy} />}
        </>
      ),
      "prose",
    ],
    [
      "Actions",
      (rule) => {
        const { name, heldBy, shared } = rule;
        if (heldBy?.override.command === "disable-rule") {
          return <OverrideButton override={undo(heldBy)} />;
        }
        // A `shared` rule can select other services too, for which it stays on.
        const service = shared ? serviceOf(rule) : undefined;
        return <OverrideButton override={{ command: "disable-rule", rule: name, service }} />;
      },
      "actions",
    ],
  ];
}

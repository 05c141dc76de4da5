import type { Rule, Standing } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { sentence } from "../words/figures";
import { describe, who } from "../words/orders";
import { Until } from "./Holds";
import type { Column } from "./Listing";
import { Status } from "./Status";
import { Ago, Name, SignalValues } from "./Text";

/** Who switched a rule off or froze it, why, and until when. */
function HeldBy({ of: { override, expiresAt } }: { of: Standing }) {
  const what = `${describe(override)} by ${who("override", override.by)}`;
  return (
    <div>
      <bdi className="remark">
        {sentence(override.reason ? `${what}: ${override.reason}` : what)}
      </bdi>{" "}
      It <Until at={expiresAt} />.
    </div>
  );
}

/** The columns of a table of rules, with further ones before the condition. */
export function ruleColumns<T extends Rule>(...further: Column<T>[]): Column<T>[] {
  return [
    ["Rule", (rule) => <Name of={rule.name} />, "lead"],
    [
      "State",
      (rule) => (
        <>
          <Status of={rule.state} /> {rule.dryRun && <Status of="dry run" />}
          {rule.since !== null && (
            <div className="dim">
              fired <Ago at={rule.since} />
            </div>
          )}
        </>
      ),
    ],
    ...further,
    [
      "When",
      (rule) => (
        <>
          {rule.when === null ? "A policy, written in Rust" : <code>{rule.when}</code>}
          <SignalValues of={rule.signals} />
          {rule.heldBy && <HeldBy of={rule.heldBy} />}
        </>
      ),
      "prose",
    ],
    [
      "Actions",
      ({ name, state }) => (
        <OrderButton
          order={{ command: state === "disabled" ? "enable-rule" : "disable-rule", rule: name }}
        />
      ),
      "actions",
    ],
  ];
}

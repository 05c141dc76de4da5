import type { Rule } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import type { Column } from "./Listing";
import { Status } from "./Status";
import { Ago, Name, SignalValues } from "./Text";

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

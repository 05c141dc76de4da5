// Shows entries of Weir's decision log: the reason for one, and the panel of the latest.
//
// `Target` links to the service, queue or rule that its argument applies to.

import type { Params } from "../api/client";
import { useDecisions } from "../api/queries";
import type { Decision } from "../api/types";
import { firstFew } from "../format/concerns";
import { ruleOf } from "../format/overrides";
import { counted } from "../format/values";
import { href } from "../route";
import { EmptyText } from "./Empty";
import { Loaded } from "./Loaded";
import { Panel } from "./Page";
import { Status } from "./Status";
import { RelativeTime, SignalValues, Target, Timestamp } from "./Text";

// The commands that end in "-rule" are disable-rule and enable-rule. The API labels a decision
// "scale back" when a queue returns to the number of consumers that its own code asks for.
export function DecisionReason({ of }: { of: Decision }) {
  const { command, consumers, previousConsumers: before, instances } = of;
  const total = command === "scale" && consumers != null && counted(consumers, "consumer");
  // A reason such as `status == "down"` already gives the value that the rule read, so that value
  // is not repeated.
  const signals = Object.entries(of.signals ?? {}).filter(
    ([path, value]) => of.reason !== `${path} == ${JSON.stringify(value)}`,
  );
  return (
    <>
      {of.dryRun && <b>Dry run: </b>}
      {of.service && of.rule && command.endsWith("-rule") && (
        <b>
          Rule <bdi>{of.rule}</bdi>:{" "}
        </b>
      )}
      {total && <b>{before == null ? `To ${total}: ` : `From ${before} to ${total}: `}</b>}
      {of.label === "scale back" && <b>Back to its own count: </b>}
      {command === "throttle" && of.rate != null && <b>To {of.rate}/s: </b>}
      {of.label === "throttle off" && <b>No longer throttled: </b>}
      <span dir="auto">{of.reason}</span>
      {instances && ` (${firstFew(instances)})`}
      {of.expiresAt && (
        <div className="dim">
          Until <Timestamp at={of.expiresAt} />
        </div>
      )}
      {(ruleOf(of.source) || of.source === "autoscale") && (
        <SignalValues of={Object.fromEntries(signals)} />
      )}
    </>
  );
}

export function LatestDecisions({ filter, limit }: { filter: Params; limit: number }) {
  const query = useDecisions({ ...filter, limit });
  const { service } = filter;
  // With `exact`, the linked page matches the whole name of the service, not a part of it.
  const all = <a href={href("decisions", undefined, { service, exact: service && true })}>All</a>;
  return (
    <Panel title="Latest decisions" tools={all}>
      <Loaded query={query}>
        {({ decisions }) =>
          decisions.length === 0 ? (
            <EmptyText>Weir has decided nothing yet.</EmptyText>
          ) : (
            <ul className="items">
              {decisions.map((one) => (
                <li key={one.position}>
                  <div className="row">
                    <Status of={one.command} />
                    <Target of={one} />
                  </div>
                  <div>
                    <DecisionReason of={one} />
                  </div>
                  <div className="dim">
                    <RelativeTime at={one.at} />, by <bdi>{one.actor}</bdi>
                  </div>
                </li>
              ))}
            </ul>
          )
        }
      </Loaded>
    </Panel>
  );
}

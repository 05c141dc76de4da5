// Decisions in words.

import type { Params } from "../api/client";
import { useDecisions } from "../api/queries";
import type { Decision } from "../api/types";
import { href } from "../route";
import { someOf } from "../words/concerns";
import { counted } from "../words/figures";
import { decider, isScaledBack, ruleOf } from "../words/orders";
import { Nothing } from "./Empty";
import { Loaded } from "./Loaded";
import { Panel } from "./Page";
import { Status } from "./Status";
import { Ago, Moment, SignalValues, Target } from "./Text";

export function Why({ of }: { of: Decision }) {
  const { command, consumers, previousConsumers: before, instances } = of;
  const total = command === "scale" && consumers !== undefined && counted(consumers, "consumer");
  // A reason that is one comparison has said what the rule read.
  const signals = Object.entries(of.signals).filter(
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
      {total && <b>{before === undefined ? `To ${total}: ` : `From ${before} to ${total}: `}</b>}
      {isScaledBack(of) && <b>Back to its own count: </b>}
      <span dir="auto">{of.reason}</span>
      {instances && ` (${someOf(instances)})`}
      {of.expiresAt && (
        <div className="dim">
          Until <Moment at={of.expiresAt} />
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
  const all = <a href={href("decisions", undefined, { service, exact: service && true })}>All</a>;
  return (
    <Panel title="Latest decisions" tools={all}>
      <Loaded query={query}>
        {({ decisions }) =>
          decisions.length === 0 ? (
            <Nothing>Weir has decided nothing yet.</Nothing>
          ) : (
            <ul className="items">
              {decisions.map((one) => (
                <li key={one.position}>
                  <div className="row">
                    <Status of={one.command} />
                    <Target of={one} />
                  </div>
                  <div>
                    <Why of={one} />
                  </div>
                  <div className="dim">
                    <Ago at={one.at} />, by <bdi>{decider(one)}</bdi>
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

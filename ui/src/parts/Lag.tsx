// A consumer group's backlog: over time, and by partition.

import type { Params } from "../api/client";
import { SELDOM_MS, useApi } from "../api/queries";
import type { History, Partition } from "../api/types";
import { compact, count, span } from "../words/figures";
import { lagOf } from "../words/groups";
import { Chart, type Mark } from "./Chart";
import { useSince } from "./Filters";
import { LongListing } from "./Listing";
import { Loaded } from "./Loaded";
import { Share } from "./Share";
import { Status } from "./Status";
import { Name } from "./Text";

export function LagCharts({ of, marks }: { of: Params; marks?: Mark[] }) {
  const query = useApi<History>("history", { ...of, since: useSince() }, { everyMs: SELDOM_MS });
  return (
    <Loaded query={query}>
      {(history) => {
        const common = { range: history, at: history.at, marks };
        return (
          <div className="charts">
            {!history.complete && (
              <p className="remark">
                Weir keeps one hour of history, so this shows less than was asked for.
              </p>
            )}
            <Chart
              {...common}
              title="Lag"
              unit="count"
              format={compact}
              lines={[{ label: "Records", color: "blue", values: history.lag }]}
            />
            <Chart
              {...common}
              title="Age of the oldest record"
              unit="ms"
              format={span}
              lines={[{ label: "Age", color: "orange", values: history.ageMs }]}
            />
            <Chart
              {...common}
              title="Consumers"
              unit="count"
              format={compact}
              lines={[{ label: "Consumers", color: "teal", values: history.consumers }]}
            />
          </div>
        );
      }}
    </Loaded>
  );
}

const isTroubled = ({ status }: Partition): number => Number(!["ok", "paused"].includes(status));

export function Partitions({ of }: { of: Partition[] }) {
  const most = of.reduce((most, { lag }) => Math.max(most, lag ?? 0), 1);
  return (
    <LongListing
      rows={[...of].sort((one, other) => isTroubled(other) - isTroubled(one))}
      rowKey={({ topic, partition }) => `${topic} ${partition}`}
      empty="The group has no partitions yet."
      columns={[
        ["Partition", (row) => <Name of={`${row.topic} / ${row.partition}`} />, "lead"],
        ["Status", (row) => <Status of={row.status} />],
        ["Committed", (row) => count(row.committed), "figure"],
        ["End", (row) => count(row.end), "figure"],
        ["Age", (row) => span(row.ageMs), "figure"],
        [
          "Lag",
          (row) => (
            <>
              {lagOf(row)} <Share of={(row.lag ?? 0) / most} />
            </>
          ),
          "figure",
        ],
      ]}
    />
  );
}

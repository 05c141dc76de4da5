// Shows a consumer group's lag, over time and by partition.
//
// A column's third item is its style: "lead" names the row, and "figure" is aligned right.

import type { Params } from "../api/client";
import { useApi } from "../api/queries";
import type { History, Partition } from "../api/types";
import { formatLag } from "../format/groups";
import { compact, count, formatDuration } from "../format/values";
import { Chart, type Mark } from "./Chart";
import { PagedTable } from "./DataTable";
import type { LagRange } from "./LagRange";
import { Loaded } from "./Loaded";
import { ShareBar } from "./ShareBar";
import { Status } from "./Status";
import { Name } from "./Text";

/** The time between two samples. A longer step shows the peaks of its samples. */
const SAMPLE_MS = 5_000;

/** `of` names a group, or a service and its queue. `marks` are events, such as a pause. */
export function LagCharts({ of, range, marks }: { of: Params; range: LagRange; marks?: Mark[] }) {
  const query = useApi<History>("history", { ...of, ...range.params }, { everyMs: range.everyMs });
  return (
    <Loaded query={query}>
      {(history) => {
        const common = { range: history, at: history.at, marks };
        const isPeaks = history.stepMs > SAMPLE_MS;
        const consumers = isPeaks
          ? [
              { label: "Most", color: "teal", values: history.consumers },
              { label: "Fewest", color: "grape", values: history.fewestConsumers },
            ]
          : [{ label: "Consumers", color: "teal", values: history.consumers }];
        // A chart's lines are fixed when it is made, so the key makes it again when they change.
        return (
          <div className="charts" key={history.stepMs}>
            {!history.complete && (
              <p className="remark">
                The start of this range is no longer kept. Weir keeps up to seven days of history.
              </p>
            )}
            <Chart
              {...common}
              title={isPeaks ? `Lag, peak of each ${formatDuration(history.stepMs)}` : "Lag"}
              unit="count"
              format={compact}
              lines={[{ label: "Records", color: "blue", values: history.lag }]}
            />
            <Chart
              {...common}
              title="Age of the oldest record"
              unit="ms"
              format={formatDuration}
              lines={[{ label: "Age", color: "orange", values: history.ageMs }]}
            />
            <Chart {...common} title="Consumers" unit="count" format={compact} lines={consumers} />
          </div>
        );
      }}
    </Loaded>
  );
}

const isUnhealthy = ({ status }: Partition): number => Number(!["ok", "paused"].includes(status));

export function Partitions({ of }: { of: Partition[] }) {
  const most = of.reduce((most, { lag }) => Math.max(most, lag ?? 0), 1);
  return (
    <PagedTable
      rows={[...of].sort((one, other) => isUnhealthy(other) - isUnhealthy(one))}
      rowKey={({ topic, partition }) => `${topic} ${partition}`}
      empty="The group has no partitions yet."
      columns={[
        ["Partition", (row) => <Name of={`${row.topic} / ${row.partition}`} />, "lead"],
        ["Status", (row) => <Status of={row.status} />],
        ["Committed", (row) => count(row.committed), "figure"],
        ["End", (row) => count(row.end), "figure"],
        ["Age", (row) => formatDuration(row.ageMs), "figure"],
        [
          "Lag",
          (row) => (
            <>
              {formatLag(row)} <ShareBar of={(row.lag ?? 0) / most} />
            </>
          ),
          "figure",
        ],
      ]}
    />
  );
}

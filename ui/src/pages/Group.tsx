// The page of one consumer group: its lag now, over time and by partition.

import { useApi } from "../api/queries";
import type { ConsumerGroup } from "../api/types";
import { LagCharts, Partitions } from "../components/Lag";
import { LagRangeFilter, useLagRange } from "../components/LagRange";
import { Loaded } from "../components/Loaded";
import { Page, Panel, Stats } from "../components/Page";
import { Status } from "../components/Status";
import { formatLag, groupId } from "../format/groups";
import { count, formatDuration, rate, sentence } from "../format/values";

export function GroupPage({ name }: { name: string }) {
  const query = useApi<ConsumerGroup>(`groups/${encodeURIComponent(name)}`);
  const range = useLagRange();
  const known = query.isError ? undefined : query.data;
  return (
    <Page
      title={groupId(name)}
      badges={known && <Status of={known.status} />}
      about={known && sentence(known.reason)}
    >
      <Loaded query={query}>
        {(group) => (
          <>
            <Stats
              of={{
                Lag: formatLag(group),
                Age: formatDuration(group.ageMs),
                "Drains in": formatDuration(group.drainMs),
                In: rate(group.produceRate),
                Out: rate(group.consumeRate),
                Type: group.type,
                Members: count(group.members),
                "Retention in": group.retentionMs != null && formatDuration(group.retentionMs),
                "Deleted unread": Boolean(group.lost) && count(group.lost),
              }}
            />
            <Panel title="Over time" tools={<LagRangeFilter />}>
              <LagCharts of={{ group: name }} range={range} />
            </Panel>
            <Panel title="Partitions">
              <Partitions of={group.partitions} />
            </Panel>
          </>
        )}
      </Loaded>
    </Page>
  );
}

import { useApi } from "../api/queries";
import type { ConsumerGroup } from "../api/types";
import { RangeFilter } from "../parts/Filters";
import { LagCharts, Partitions } from "../parts/Lag";
import { Loaded } from "../parts/Loaded";
import { Figures, Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { count, rate, sentence, span } from "../words/figures";
import { groupId, lagOf } from "../words/groups";

export function GroupPage({ name }: { name: string }) {
  const query = useApi<ConsumerGroup>(`groups/${encodeURIComponent(name)}`);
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
            <Figures
              of={{
                Lag: lagOf(group),
                Age: span(group.ageMs),
                "Drains in": span(group.drainMs),
                In: rate(group.produceRate),
                Out: rate(group.consumeRate),
                Members: count(group.members),
                "Retention in": group.retentionMs !== null && span(group.retentionMs),
                "Deleted unread": Boolean(group.lost) && count(group.lost),
              }}
            />
            <Panel title="Over time" tools={<RangeFilter />}>
              <LagCharts of={{ group: name }} />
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

// The page of one consumer group: its lag now, over time and by partition, and its next records.

import { Problem } from "../api/client";
import { useApi, useLastError } from "../api/queries";
import type { ConsumerGroup, FleetRule } from "../api/types";
import { DataTable } from "../components/DataTable";
import { LagCharts, Partitions } from "../components/Lag";
import { LagRangeFilter, useLagRange } from "../components/LagRange";
import { Loaded } from "../components/Loaded";
import { Page, Panel, Stats } from "../components/Page";
import { ruleColumns } from "../components/Rules";
import { Status } from "../components/Status";
import { formatLag, groupId } from "../format/groups";
import { count, formatDuration, rate, sentence } from "../format/values";
import { OverrideButton } from "../overrides/OverrideButton";
import { Records } from "./group/Records";

// A rule is switched off for all its groups at once.
const RULE_COLUMNS = ruleColumns<FleetRule>(() => undefined);

function GroupRules({ group }: { group: string }) {
  // A row with `matches` sums up a rule's groups, and does not give the state of this one.
  const all = useApi<{ rules: FleetRule[] }>("rules", { group }).data?.rules ?? [];
  const rules = all.filter((rule) => !rule.matches);
  if (rules.length === 0) return null;
  return (
    <Panel title="Rules">
      <DataTable rows={rules} rowKey={({ name }) => name} empty="" columns={RULE_COLUMNS} />
    </Panel>
  );
}

export function GroupPage({ name }: { name: string }) {
  const query = useApi<ConsumerGroup>(`groups/${encodeURIComponent(name)}`);
  const range = useLagRange();
  const known = query.isError ? undefined : query.data;
  // A group that Weir does not watch any more still has its history.
  const error = useLastError(query);
  const isGone = error instanceof Problem && error.status === 404;
  const history = (
    <Panel title="Over time" tools={<LagRangeFilter />}>
      <LagCharts of={{ group: name }} range={range} />
    </Panel>
  );
  return (
    <Page
      title={groupId(name)}
      badges={known && <Status of={known.status} />}
      about={known && sentence(known.reason)}
      actions={known && <OverrideButton override={{ command: "seek", group: name }} />}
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
            <Records key={name} of={group} />
            <GroupRules group={name} />
            {history}
            <Panel title="Partitions">
              <Partitions of={group.partitions} />
            </Panel>
          </>
        )}
      </Loaded>
      {isGone && history}
    </Page>
  );
}

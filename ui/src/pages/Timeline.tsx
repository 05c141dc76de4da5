// The page that lists what happened to one service in a range of time, below charts of its lag.
//
// A column's third item is its style: "prose" wraps, and "figure" is aligned right.

import { NativeSelect } from "@mantine/core";
import { useApi } from "../api/queries";
import type { Timeline } from "../api/types";
import { CursorPager, DataTable } from "../components/DataTable";
import { LagCharts } from "../components/Lag";
import { type LagRange, LagRangeFilter, useLagRange } from "../components/LagRange";
import { Loaded } from "../components/Loaded";
import { Page, Panel } from "../components/Page";
import { colorOf, Status } from "../components/Status";
import { Name, Timestamp } from "../components/Text";
import { count } from "../format/values";
import { href, setFilters, useRoute } from "../route";

const PAGE_ENTRIES = 200;
const USUAL_LENGTH = "1h";

export function TimelinePage({ name }: { name: string }) {
  const range = useLagRange(USUAL_LENGTH);
  const params = { ...range.params, cursor: useRoute().params.cursor, limit: PAGE_ENTRIES };
  const everyMs = Math.max(range.everyMs, 15_000);
  const query = useApi<Timeline>(`timeline/${encodeURIComponent(name)}`, params, { everyMs });
  return (
    <Page
      title={`Timeline of ${name}`}
      about={<a href={href("services", name)}>The service now</a>}
      actions={<LagRangeFilter usual={USUAL_LENGTH} />}
    >
      <Loaded query={query}>
        {(timeline) => (
          <>
            {timeline.notes.map((note) => (
              <p key={note} className="remark">
                {note}
              </p>
            ))}
            <Charts service={name} {...{ timeline, range }} />
            <Panel title="Oldest first">
              <DataTable
                rows={timeline.entries}
                rowKey={({ position }) => position}
                empty={timeline.next ? "None so far." : "Nothing is recorded for this range."}
                columns={[
                  ["At", (row) => <Timestamp at={row.at} />],
                  ["Kind", (row) => row.kind],
                  ["What", (row) => <Status of={row.label} />],
                  ["Of", (row) => <Name of={row.target} />],
                  ["By", (row) => <Name of={row.actor ?? "–"} />],
                  ["Lag", (row) => count(row.lag), "figure"],
                  ["Why", (row) => <span dir="auto">{row.text}</span>, "prose"],
                ]}
              />
              <CursorPager of={{ next: timeline.next }} />
            </Panel>
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** Charts the chosen queue, or else the one with the highest lag. */
function Charts(props: { service: string; timeline: Timeline; range: LagRange }) {
  const { service, timeline, range } = props;
  const chosen = useRoute().params.queue;
  const [highest] = [...timeline.queues].sort((one, other) => (other.lag ?? 0) - (one.lag ?? 0));
  const names = timeline.queues.map(({ name }) => name);
  const queue = names.find((name) => name === chosen) ?? highest?.name;
  if (queue === undefined) return null;
  // Changes of health and confirmations are too many to mark.
  const marks = timeline.entries
    .filter((one) => one.kind !== "health" && one.label !== "applied")
    .filter((one) => (one.queue ?? queue) === queue)
    .map(({ at, label }) => ({ at, label, color: colorOf(label) }));
  const choice = names.length > 1 && (
    <NativeSelect
      size="xs"
      aria-label="Queue"
      data={names}
      value={queue}
      onChange={({ target }) => setFilters({ queue: target.value })}
    />
  );
  return (
    <Panel title={`Queue ${queue} over time`} tools={choice}>
      <LagCharts of={{ service, queue }} {...{ range, marks }} />
    </Panel>
  );
}

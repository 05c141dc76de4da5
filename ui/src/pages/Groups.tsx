// The page that lists the consumer groups that Weir watches, worst first.

import { useApiWithTotal } from "../api/queries";
import type { ConsumerGroup } from "../api/types";
import { DataTable, OffsetPager, useOffsetPage } from "../components/DataTable";
import { ChoiceFilter, choicesOf, TextFilter } from "../components/Filters";
import { Loaded } from "../components/Loaded";
import { Page, Panel } from "../components/Page";
import { Status } from "../components/Status";
import { Name } from "../components/Text";
import { formatLag, groupId } from "../format/groups";
import { count, formatDuration, rate } from "../format/values";
import { href, useRoute } from "../route";

const STATUSES = choicesOf("Any status", "stalled stopped growing rewound paused unknown ok");

// A column's third item is its style: "lead" names the row, "prose" wraps, and "figure" is aligned
// right. `groupId` quotes an id that has invisible characters.
export function GroupsPage() {
  const { q, status, page } = useRoute().params;
  const query = useApiWithTotal<ConsumerGroup[]>("groups", {
    q,
    status,
    sort: "worst",
    ...useOffsetPage(),
  });
  const tools = (
    <>
      <TextFilter param="q" label="Filter groups" />
      <ChoiceFilter param="status" label="Status" choices={STATUSES} />
    </>
  );
  const start =
    "No group is watched. Weir watches every group that it may describe, unless lag.groups narrows that.";
  return (
    <Page title="Consumer groups">
      <Panel title="Groups, worst first" tools={tools}>
        <Loaded query={query}>
          {({ body, total }) => (
            <>
              <DataTable
                rows={body}
                rowKey={({ group }) => group}
                empty={q || status || page ? "No group matches." : start}
                columns={[
                  [
                    "Group",
                    ({ group }) => <Name of={groupId(group)} to={href("groups", group)} />,
                    "lead",
                  ],
                  ["Status", (row) => <Status of={row.status} />],
                  ["Why", (row) => row.reason, "prose"],
                  ["Type", (row) => row.type],
                  ["Members", (row) => count(row.members), "figure"],
                  ["In", (row) => rate(row.produceRate), "figure"],
                  ["Out", (row) => rate(row.consumeRate), "figure"],
                  ["Lag", formatLag, "figure"],
                  ["Age", (row) => formatDuration(row.ageMs), "figure"],
                ]}
              />
              <OffsetPager total={total} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

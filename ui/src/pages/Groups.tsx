import { useCounted } from "../api/queries";
import type { ConsumerGroup } from "../api/types";
import { Start } from "../parts/Empty";
import { anyOf, ChoiceFilter, TextFilter } from "../parts/Filters";
import { Listing, SlicePager, useSlice } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Name } from "../parts/Text";
import { href, useRoute } from "../route";
import { count, rate, span } from "../words/figures";
import { groupId, lagOf } from "../words/groups";

const STATUSES = anyOf("Any status", "stalled stopped growing rewound paused unknown ok");

export function GroupsPage() {
  const { q, status, page } = useRoute().params;
  const query = useCounted<ConsumerGroup[]>("groups", { q, status, sort: "worst", ...useSlice() });
  const tools = (
    <>
      <TextFilter param="q" label="Filter groups" />
      <ChoiceFilter param="status" label="Status" choices={STATUSES} />
    </>
  );
  const start = (
    <Start code={'[lag]\ngroups = ["*"]'}>
      No group is watched. Weir watches those of registered queues, and any that its config file
      names:
    </Start>
  );
  return (
    <Page title="Consumer groups">
      <Panel title="Groups, worst first" tools={tools}>
        <Loaded query={query}>
          {({ body, total }) => (
            <>
              <Listing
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
                  ["Members", (row) => count(row.members), "figure"],
                  ["In", (row) => rate(row.produceRate), "figure"],
                  ["Out", (row) => rate(row.consumeRate), "figure"],
                  ["Lag", lagOf, "figure"],
                  ["Age", (row) => span(row.ageMs), "figure"],
                ]}
              />
              <SlicePager total={total} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

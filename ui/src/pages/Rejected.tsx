import { SELDOM_MS, useApi } from "../api/queries";
import type { Paged, Rejected } from "../api/types";
import { Nothing } from "../parts/Empty";
import { anyOf, ChoiceFilter, SinceFilter, TextFilter } from "../parts/Filters";
import { CursorPager, Listing, noMatch, PAGE_ROWS } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { Moment, Name } from "../parts/Text";
import { useRoute } from "../route";
import { useCaller } from "../shell/Session";
import { counted } from "../words/figures";

const TOPICS = anyOf(
  "Any topic",
  "overrides registrations heartbeats metrics dead-letters results alarms",
);

export function RejectedPage() {
  const isOperator = useCaller().role === "operator";
  return (
    <Page title="Rejected records" about="Inputs on Weir's topics that it could not take.">
      {isOperator ? (
        <Records />
      ) : (
        <Nothing>These may hold payloads, so seeing them takes an operator's token.</Nothing>
      )}
    </Page>
  );
}

function Records() {
  const { q, topic, since, cursor } = useRoute().params;
  const filter = { q, topic, since, cursor };
  const params = { ...filter, limit: PAGE_ROWS };
  const query = useApi<Paged & { rejected: Rejected[] }>("rejected", params, {
    everyMs: SELDOM_MS,
  });
  const tools = (
    <>
      <TextFilter param="q" label="Words" />
      <ChoiceFilter param="topic" label="Topic" choices={TOPICS} />
      <SinceFilter />
    </>
  );
  return (
    <Panel title="Newest first" tools={tools}>
      <Loaded query={query}>
        {(page) => (
          <>
            <Listing
              rows={page.rejected}
              rowKey={({ position }) => position}
              empty={Object.values(filter).some(Boolean) ? noMatch(page) : "Nothing was rejected."}
              columns={[
                ["At", (row) => <Moment at={row.at} />],
                [
                  "From",
                  ({ topic, partition, offset, count }) => (
                    <>
                      <Name of={topic} />
                      <div className="dim">
                        partition {partition}, offset {offset}
                        {count && `, ${counted(count, "event")}`}
                      </div>
                    </>
                  ),
                ],
                [
                  "Why",
                  ({ error, value }) => (
                    <>
                      {error}
                      {value && <pre>{value}</pre>}
                    </>
                  ),
                  "prose",
                ],
              ]}
            />
            <CursorPager of={page} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}

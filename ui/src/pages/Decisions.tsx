import { useDecisions } from "../api/queries";
import { Why } from "../parts/Decisions";
import {
  ChoiceFilter,
  ServiceFilter,
  SinceFilter,
  TextFilter,
  useServiceFilter,
} from "../parts/Filters";
import { CursorPager, Listing, noMatch, PAGE_ROWS } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Moment, Name, Target } from "../parts/Text";
import { useRoute } from "../route";
import { decider } from "../words/orders";

const SOURCES = {
  "": "By anyone",
  override: "By operators",
  rule: "By rules",
  autoscale: "By the autoscaler",
};
const CHANGED = { "": "With confirmations", true: "Only changes" };

export function DecisionsPage() {
  const { q, source, changed, since, cursor } = useRoute().params;
  const filter = { q, ...useServiceFilter(), source, changed, since, cursor };
  const query = useDecisions({ ...filter, limit: PAGE_ROWS });
  const isFiltered = Object.values(filter).some(Boolean);
  const tools = (
    <>
      <TextFilter param="q" label="Words" />
      <ServiceFilter />
      <ChoiceFilter param="source" label="Source" choices={SOURCES} />
      <ChoiceFilter param="changed" label="Kind" choices={CHANGED} />
      <SinceFilter />
    </>
  );
  return (
    <Page title="Decisions">
      <Panel title="Newest first" tools={tools}>
        <Loaded query={query}>
          {(page) => (
            <>
              <Listing
                rows={page.decisions}
                rowKey={({ position }) => position}
                empty={
                  isFiltered ? noMatch(page) : "No rule, autoscaler or operator has acted yet."
                }
                columns={[
                  ["At", (row) => <Moment at={row.at} />],
                  ["What", (row) => <Status of={row.command} />],
                  ["To", (row) => <Target of={row} />],
                  ["By", (row) => <Name of={decider(row)} />],
                  ["Why", (row) => <Why of={row} />, "prose"],
                ]}
              />
              <CursorPager of={page} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

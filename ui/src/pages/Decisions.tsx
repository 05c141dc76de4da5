// The page that lists what rules, autoscalers and operators have decided, and why.
//
// A column's third item is its style: "prose" wraps.
// `Target` links to the service, queue or rule that its argument applies to.

import { useDecisions } from "../api/queries";
import { CursorPager, DataTable, noMatch, PAGE_ROWS } from "../components/DataTable";
import { DecisionReason } from "../components/Decisions";
import {
  ChoiceFilter,
  ServiceFilter,
  SinceFilter,
  TextFilter,
  useServiceFilter,
} from "../components/Filters";
import { Loaded } from "../components/Loaded";
import { Page, Panel } from "../components/Page";
import { Status } from "../components/Status";
import { Name, Target, Timestamp } from "../components/Text";
import { useRoute } from "../route";

const SOURCES = {
  "": "By anyone",
  override: "By operators",
  rule: "By rules",
  schedule: "By schedules",
  autoscale: "By the autoscaler",
};
// A change alters what a service or the automation does. Other decisions only report, for example
// that all instances have applied a command.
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
              <DataTable
                rows={page.decisions}
                rowKey={({ position }) => position}
                empty={
                  isFiltered ? noMatch(page) : "No rule, autoscaler or operator has acted yet."
                }
                columns={[
                  ["At", (row) => <Timestamp at={row.at} />],
                  ["What", (row) => <Status of={row.command} />],
                  ["To", (row) => <Target of={row} />],
                  ["By", (row) => <Name of={row.actor} />],
                  ["Why", (row) => <DecisionReason of={row} />, "prose"],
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

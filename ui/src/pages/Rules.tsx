import { useApi } from "../api/queries";
import type { FleetRule } from "../api/types";
import { Start } from "../parts/Empty";
import { anyOf, ChoiceFilter, TextFilter } from "../parts/Filters";
import { Listing, SlicePager, useSlice } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { ruleColumns } from "../parts/Rules";
import { Target } from "../parts/Text";
import { useRoute } from "../route";

const STATES = anyOf("Any state", "firing trying pending disabled frozen no-data quiet");
const EXAMPLE = `[[rule]]
name = "db-down"
service = "orders"
when = 'dependencies["db"].status == "down"'
for = "5s"
action = "pause"`;

const COLUMNS = ruleColumns<FleetRule>(
  [
    "For",
    (rule) => (
      <>
        <Target of={rule} />
        {rule.idle && <div className="remark">not known to Weir</div>}
      </>
    ),
  ],
  ["Does", ({ action, consumers }) => (action === "scale" ? `scale to ${consumers}` : action)],
);

export function RulesPage() {
  const { q, state, page } = useRoute().params;
  const query = useApi<{ total: number; rules: FleetRule[] }>("rules", { q, state, ...useSlice() });
  const tools = (
    <>
      <TextFilter param="q" label="Filter rules" />
      <ChoiceFilter param="state" label="State" choices={STATES} />
    </>
  );
  const start = <Start code={EXAMPLE}>There are no rules. They go in Weir's config file:</Start>;
  return (
    <Page title="Rules">
      <Panel title="Rules, firing first" tools={tools}>
        <Loaded query={query}>
          {({ rules, total }) => (
            <>
              <Listing
                rows={rules}
                rowKey={({ service, name }) => JSON.stringify([service, name])}
                empty={q || state || page ? "No rule matches." : start}
                columns={COLUMNS}
              />
              <SlicePager total={total} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

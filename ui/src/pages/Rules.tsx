// The page that lists the rules of all services, with the firing ones first.
//
// `Target` links to the service, queue or rule that its argument applies to.

import { useApi } from "../api/queries";
import type { FleetRule, FleetStatus } from "../api/types";
import { DataTable, OffsetPager, useOffsetPage } from "../components/DataTable";
import { GettingStarted } from "../components/Empty";
import { ChoiceFilter, choicesOf, TextFilter } from "../components/Filters";
import { Loaded } from "../components/Loaded";
import { Page, Panel } from "../components/Page";
import { ruleColumns } from "../components/Rules";
import { Schedules } from "../components/Schedules";
import { Name, Target } from "../components/Text";
import { href, useRoute } from "../route";

// A rule is `trying` while it pauses a queue, but lets one consumer run as a trial.
const STATES = choicesOf(
  "Any state",
  "unconfirmed firing trying pending disabled frozen no-data quiet",
);
const EXAMPLE = `[[rule]]
name = "db-down"
service = "*"
when = 'dependencies["db"].status == "down"'
for = "5s"
action = "pause"`;

/**
 * Shows what a row is about. One with `matches` sums up all that its rule selects, and links to a
 * row for each. A rule is `idle` if it selects no known service, which may be a typing error.
 */
function Subject({ of }: { of: FleetRule }) {
  const { name, service, group, queue, matches, idle, queues } = of;
  if (group) return <Target of={{ group }} />;
  if (!matches) {
    return (
      <>
        <Target of={{ service, queue: queues ? undefined : queue }} />
        {idle && <div className="remark">not known to Weir</div>}
      </>
    );
  }
  return (
    <>
      <Name
        of={queue ? `${service} / ${queue}` : service}
        to={href("rules", undefined, { rule: name })}
      />
      <div className={idle ? "remark" : "dim"}>{matches.summary}</div>
    </>
  );
}

const COLUMNS = ruleColumns<FleetRule>(
  ({ service, group, matches }) => (matches || group ? undefined : service),
  ["For", (rule) => <Subject of={rule} />, "prose"],
  [
    "Does",
    ({ action, consumers, rate }) => {
      if (action === "throttle") return `throttle to ${rate}/s`;
      return action === "scale" ? `scale to ${consumers}` : action;
    },
  ],
);

export function RulesPage() {
  const { q, state, rule, page } = useRoute().params;
  const query = useApi<{ total: number; rules: FleetRule[] }>("rules", {
    q,
    state,
    rule,
    ...useOffsetPage(),
  });
  const status = useApi<FleetStatus>("status").data;
  const tools = (
    <>
      {rule && <a href={href("rules")}>All rules</a>}
      <TextFilter param="q" label="Filter rules" />
      <ChoiceFilter param="state" label="State" choices={STATES} />
    </>
  );
  const start = (
    <GettingStarted code={EXAMPLE}>
      There are no rules. They go in Weir's config file:
    </GettingStarted>
  );
  return (
    <Page title="Rules">
      <Panel title={rule ? `Rule ${rule}, firing first` : "Rules, firing first"} tools={tools}>
        <Loaded query={query}>
          {({ rules, total }) => (
            <>
              <DataTable
                rows={rules}
                rowKey={({ service, name }) => JSON.stringify([service, name])}
                empty={q || state || rule || page ? "No rule matches." : start}
                columns={COLUMNS}
              />
              <OffsetPager total={total} />
            </>
          )}
        </Loaded>
      </Panel>
      <Schedules of={status?.schedules} />
    </Page>
  );
}

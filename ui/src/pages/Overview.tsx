// The first page. It shows what is wrong, what Weir did about it, and how to override that.
//
// A column's third item is its style: "lead" names the row, "prose" wraps, and "figure" is aligned
// right.

import { Loader, Paper } from "@mantine/core";
import { useLive } from "../api/live";
import { useApi } from "../api/queries";
import type { Overview } from "../api/types";
import { Budgets } from "../components/Budgets";
import { DataTable, OffsetPager, PagedTable, useOffsetPage } from "../components/DataTable";
import { LatestDecisions } from "../components/Decisions";
import { EmptyText, GettingStartedWithCurl } from "../components/Empty";
import { ChoiceFilter, TextFilter } from "../components/Filters";
import { Loaded } from "../components/Loaded";
import { Page, Panel, Stats } from "../components/Page";
import { AutomaticPause, OverrideItem, overrideKey } from "../components/Pauses";
import { Status } from "../components/Status";
import { Name } from "../components/Text";
import { concernHref, phrases } from "../format/concerns";
import { formatLag, groupId } from "../format/groups";
import { count, counted, formatDuration } from "../format/values";
import { OverrideButton } from "../overrides/OverrideButton";
import { href, useRoute } from "../route";

const MAX_PAUSES = 4;
const MAX_GROUPS = 5;
const MAX_DEPENDENCIES = 6;

export function OverviewPage() {
  // `stale` is the reason why the data may be out of date, if it may.
  const { overview, stale } = useLive();
  const freeze = (
    <OverrideButton override={{ command: overview?.frozen ? "unfreeze" : "freeze" }}>
      {overview?.frozen ? "Unfreeze automation" : "Freeze automation"}
    </OverrideButton>
  );
  if (!overview) {
    return (
      <Page title="Overview" actions={freeze}>
        {stale ? (
          <EmptyText>
            The fleet cannot be read. Overrides need only Kafka: to send one, search for a service
            by its full name.
          </EmptyText>
        ) : (
          <Loader aria-label="Loading" size="sm" />
        )}
      </Page>
    );
  }
  const { counts, letters, alarms } = overview;
  return (
    <Page title="Overview" actions={freeze}>
      <Concerns overview={overview} isStale={stale !== undefined} />
      <div className="overview">
        <div className="stack first">
          <PausesAndOverrides overview={overview} />
        </div>
        <div className="stack wide">
          <Stats
            of={{
              Services: count(counts.services),
              "Live instances": `${count(counts.liveInstances)} of ${count(counts.instances)}`,
              Lag: formatLag(counts),
              "Letters in retry": count(letters?.waiting),
              ...(overview.limited ? {} : { "Open alarms": count(alarms?.waiting) }),
            }}
          />
          <WorstGroups overview={overview} />
          <Services live={overview} />
          {overview.dependencies.length > 0 && <Dependencies overview={overview} />}
          <Budgets of={overview.budgets} />
        </div>
        <div className="stack last">
          <LatestDecisions filter={{ changed: true }} limit={5} />
        </div>
      </div>
    </Page>
  );
}

/** Lists what needs attention, with a link to the details of each item. */
function Concerns({ overview, isStale }: { overview: Overview; isStale: boolean }) {
  const all = overview.concerns;
  if (all.length === 0 && overview.counts.services === 0 && !overview.watchedGroups) return null;
  const allClear = isStale
    ? "Nothing was wrong when this was last known"
    : "Nothing needs attention";
  return (
    <Paper
      component="section"
      className="concerns"
      aria-label="What needs attention"
      data-severity={all[0]?.severity ?? (isStale ? "unknown" : "ok")}
    >
      {all.length === 0 && <div data-severity="ok">{allClear}</div>}
      {all.map(({ severity, text, subject, name }) => (
        <div key={text} data-severity={severity}>
          <Status of={severity} />
          <a href={concernHref(subject, name)}>{text}</a>
        </div>
      ))}
    </Paper>
  );
}

function PausesAndOverrides({ overview }: { overview: Overview }) {
  const byRules = overview.pauses.filter(({ source }) => source !== "override");
  const { overrides, overridesTotal, pausesTotal } = overview;
  const hasMorePauses = byRules.length > MAX_PAUSES || pausesTotal > overview.pauses.length;
  return (
    <Panel title="Pauses and overrides">
      {pausesTotal + overridesTotal === 0 && (
        <EmptyText>Nothing is paused or overridden.</EmptyText>
      )}
      <ul className="items">
        {byRules.slice(0, MAX_PAUSES).map((pause) => (
          <AutomaticPause key={JSON.stringify([pause.service, pause.queue])} of={pause} />
        ))}
        {hasMorePauses && (
          <li>
            <a href="#/?show=paused">All {counted(overview.counts.paused, "paused service")}</a>
          </li>
        )}
        {overrides.slice(0, MAX_PAUSES).map((one) => (
          <OverrideItem key={overrideKey(one)} of={one} />
        ))}
        {overridesTotal > MAX_PAUSES && (
          <li>
            <a href="#/overrides">All {counted(overridesTotal, "override")}</a>
          </li>
        )}
      </ul>
    </Panel>
  );
}

/** Lists the worst consumer groups, whether or not they belong to a service. */
function WorstGroups({ overview }: { overview: Overview }) {
  const rows = overview.worstGroups?.slice(0, MAX_GROUPS) ?? [];
  if (rows.length === 0) return null;
  const all = <a href="#/groups">All {counted(overview.watchedGroups ?? 0, "group")}</a>;
  return (
    <Panel title="Groups, worst first" tools={all}>
      <DataTable
        rows={rows}
        rowKey={({ group }) => group}
        columns={[
          ["Group", ({ group }) => <Name of={groupId(group)} to={href("groups", group)} />, "lead"],
          ["Status", (row) => <Status of={row.status} />],
          ["Why", (row) => row.why, "prose"],
          [
            "Service",
            ({ service }) => service && <Name of={service} to={href("services", service)} />,
          ],
          ["Lag", formatLag, "figure"],
          ["Age", (row) => formatDuration(row.ageMs), "figure"],
        ]}
      />
    </Panel>
  );
}

function Services({ live }: { live: Overview }) {
  const { q, show } = useRoute().params;
  const slice = useOffsetPage();
  const filter = { q, attention: show === "attention" || null, paused: show === "paused" || null };
  // The event stream already carries the first page of the unfiltered list, so only other pages are
  // fetched.
  const isNarrowed = Boolean(q || show || slice.offset);
  const query = useApi<Overview>("overview", { ...filter, ...slice }, { enabled: isNarrowed });
  const choices = { "": "All", attention: "Needing attention", paused: "Paused" };
  const tools = (
    <>
      <TextFilter param="q" label="Filter services" />
      <ChoiceFilter param="show" label="Show" choices={choices} />
    </>
  );
  return (
    <Panel title="Services, worst first" tools={tools}>
      {isNarrowed ? (
        <Loaded query={query}>{(found) => <ServiceTable of={found} />}</Loaded>
      ) : (
        <ServiceTable of={live} />
      )}
    </Panel>
  );
}

// `total` counts the services that pass the filter, and `counts` covers the whole fleet. A row's
// `why` lists what is wrong with the service, and `ageMs` is the age of its oldest waiting record.
function ServiceTable({ of: { services, total, counts } }: { of: Overview }) {
  const start = (
    <GettingStartedWithCurl route="heartbeats" event={{ service: "orders", instance: "orders-1" }}>
      No service has reported yet. One heartbeat makes a service known:
    </GettingStartedWithCurl>
  );
  return (
    <>
      <DataTable
        rows={services}
        rowKey={({ name }) => name}
        empty={counts.services === 0 ? start : "No service matches."}
        columns={[
          ["Service", ({ name }) => <Name of={name} to={href("services", name)} />, "lead"],
          [
            "State",
            (row) => (
              <span className="badges">
                <Status
                  of={
                    row.severity === "critical" || row.severity === "warning"
                      ? row.severity
                      : row.status
                  }
                />
                {(row.paused || row.pausedQueues > 0) && <Status of="paused" />}
              </span>
            ),
          ],
          [
            "Why",
            ({ description, ...row }) =>
              row.why.length > 0
                ? phrases(row).map((phrase) => <div key={phrase}>{phrase}</div>)
                : description && <span className="dim">{description}</span>,
            "prose",
          ],
          ["Live", (row) => `${count(row.liveInstances)}/${count(row.instances)}`, "figure"],
          ["Lag", formatLag, "figure"],
          ["Age", (row) => formatDuration(row.ageMs), "figure"],
        ]}
      />
      <OffsetPager total={total} />
    </>
  );
}

function Dependencies({ overview }: { overview: Overview }) {
  const [listed, total] = [overview.dependencies.length, overview.dependenciesTotal];
  return (
    <Panel
      title="Dependencies"
      tools={
        total > listed && (
          <span className="dim">
            The worst {count(listed)} of {count(total)}
          </span>
        )
      }
    >
      <PagedTable
        rows={overview.dependencies}
        size={MAX_DEPENDENCIES}
        rowKey={({ name }) => name}
        columns={[
          ["Dependency", (row) => <Name of={row.name} />, "lead"],
          ["Status", (row) => <Status of={row.status} />],
          ["Detail", (row) => row.detail, "prose"],
          ["Services", (row) => count(row.services), "figure"],
          ["Latency", (row) => formatDuration(row.latencyMs), "figure"],
        ]}
      />
    </Panel>
  );
}

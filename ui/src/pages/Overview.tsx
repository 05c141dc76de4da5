// What is wrong, what Weir did about it, and how to overrule that.

import { Loader, Paper } from "@mantine/core";
import { useLive } from "../api/live";
import { useApi } from "../api/queries";
import type { Overview } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { LatestDecisions } from "../parts/Decisions";
import { Nothing, StartByPost } from "../parts/Empty";
import { ChoiceFilter, TextFilter } from "../parts/Filters";
import { RulePause, StandingOverride, standingKey } from "../parts/Holds";
import { Listing, LongListing, SlicePager, useSlice } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Figures, Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Name } from "../parts/Text";
import { href, useRoute } from "../route";
import { concerns, phrases } from "../words/concerns";
import { count, counted, span } from "../words/figures";

const SHOWN_HOLDS = 4;
const SHOWN_DEPENDENCIES = 6;

export function OverviewPage() {
  const { overview, stale } = useLive();
  const freeze = (
    <OrderButton order={{ command: overview?.frozen ? "unfreeze" : "freeze" }}>
      {overview?.frozen ? "Unfreeze automation" : "Freeze automation"}
    </OrderButton>
  );
  if (!overview) {
    return (
      <Page title="Overview" actions={freeze}>
        {stale ? (
          <Nothing>
            The fleet cannot be read. Orders need only Kafka: search for a service by its whole name
            to give one.
          </Nothing>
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
          <Holds overview={overview} />
        </div>
        <div className="stack wide">
          <Figures
            of={{
              Services: count(counts.services),
              "Live instances": `${count(counts.liveInstances)} of ${count(counts.instances)}`,
              Lag: count(counts.lag),
              "Letters in retry": count(letters?.waiting),
              "Open alarms": count(alarms?.waiting),
            }}
          />
          <Services live={overview} />
          {overview.dependencies.length > 0 && <Dependencies overview={overview} />}
        </div>
        <div className="stack last">
          <LatestDecisions filter={{ changed: true }} limit={5} />
        </div>
      </div>
    </Page>
  );
}

function Concerns({ overview, isStale }: { overview: Overview; isStale: boolean }) {
  const all = concerns(overview);
  if (all.length === 0 && overview.counts.services === 0) return null;
  const calm = isStale ? "Nothing was wrong when this was last known" : "Nothing needs attention";
  return (
    <Paper
      component="section"
      className="concerns"
      aria-label="What needs attention"
      data-severity={all[0]?.severity ?? (isStale ? "unknown" : "ok")}
    >
      {all.length === 0 && <div data-severity="ok">{calm}</div>}
      {all.map(({ severity, text, to }) => (
        <div key={text} data-severity={severity}>
          <Status of={severity} />
          <a href={to}>{text}</a>
        </div>
      ))}
    </Paper>
  );
}

function Holds({ overview }: { overview: Overview }) {
  const byRules = overview.pauses.filter(({ source }) => source !== "override");
  const { overrides, overridesTotal, pausesTotal } = overview;
  const hasMorePauses = byRules.length > SHOWN_HOLDS || pausesTotal > overview.pauses.length;
  return (
    <Panel title="Pauses and overrides">
      {pausesTotal + overridesTotal === 0 && <Nothing>Nothing is paused or overridden.</Nothing>}
      <ul className="items">
        {byRules.slice(0, SHOWN_HOLDS).map((pause) => (
          <RulePause key={JSON.stringify([pause.service, pause.queue])} of={pause} />
        ))}
        {hasMorePauses && (
          <li>
            <a href="#/?show=paused">All {counted(overview.counts.paused, "paused service")}</a>
          </li>
        )}
        {overrides.slice(0, SHOWN_HOLDS).map((one) => (
          <StandingOverride key={standingKey(one)} of={one} />
        ))}
        {overridesTotal > SHOWN_HOLDS && (
          <li>
            <a href="#/overrides">All {counted(overridesTotal, "override")}</a>
          </li>
        )}
      </ul>
    </Panel>
  );
}

function Services({ live }: { live: Overview }) {
  const { q, show } = useRoute().params;
  const slice = useSlice();
  const filter = { q, attention: show === "attention" || null, paused: show === "paused" || null };
  // The stream has the first page of all services.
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

function ServiceTable({ of: { services, total, counts } }: { of: Overview }) {
  const start = (
    <StartByPost route="heartbeats" event={{ service: "orders", instance: "orders-1" }}>
      No service has reported yet. One heartbeat makes a service known:
    </StartByPost>
  );
  return (
    <>
      <Listing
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
          ["Lag", (row) => count(row.lag), "figure"],
          ["Age", (row) => span(row.ageMs), "figure"],
        ]}
      />
      <SlicePager total={total} />
    </>
  );
}

function Dependencies({ overview }: { overview: Overview }) {
  const [listed, total] = [overview.dependencies.length, overview.dependenciesTotal ?? 0];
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
      <LongListing
        rows={overview.dependencies}
        size={SHOWN_DEPENDENCIES}
        rowKey={({ name }) => name}
        columns={[
          ["Dependency", (row) => <Name of={row.name} />, "lead"],
          ["Status", (row) => <Status of={row.status} />],
          ["Detail", (row) => row.detail, "prose"],
          ["Services", (row) => count(row.services), "figure"],
          ["Latency", (row) => span(row.latencyMs), "figure"],
        ]}
      />
    </Panel>
  );
}

// One event type: its percentiles over time, where the time goes, and its slowest events.

import { SELDOM_MS, useApi } from "../api/queries";
import type { Distribution, MetricRange, MetricWindow } from "../api/types";
import { Chart } from "../parts/Chart";
import { Nothing } from "../parts/Empty";
import { RangeFilter, useSince } from "../parts/Filters";
import { type Column, Listing, LongListing } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Figures, Page, Panel } from "../parts/Page";
import { Share } from "../parts/Share";
import { Moment, Name } from "../parts/Text";
import { useRoute } from "../route";
import { compact, count, percent, span } from "../words/figures";
import { timeline } from "../words/windows";
import { Incomplete, Objective } from "./Metrics";

/** The API merges at most this many different steps. */
const MAX_STEPS = 100;
const PERCENTILES = [
  ["p50", "teal"],
  ["p95", "blue"],
  ["p99", "grape"],
] as const;

export function MetricPage({ name }: { name: string }) {
  const { ownerType, noOwnerType } = useRoute().params;
  const since = useSince();
  // Windows may be as short as 100 ms, and a chart has room for a few hundred.
  const params = { since, ownerType, noOwnerType, step: since.endsWith("m") ? "5s" : "20s" };
  const path = `metrics/${encodeURIComponent(name)}`;
  const query = useApi<MetricRange>(path, params, { everyMs: SELDOM_MS });
  const whole = query.data?.metrics[0];
  const merged = query.data?.grouped.includes(name) && "all owner types";
  const owner = noOwnerType === "true" ? "no owner type" : ownerType || merged;
  return (
    <Page
      title={owner ? `${name} (${owner})` : name}
      about={whole && <Objective of={whole} />}
      actions={<RangeFilter />}
    >
      <Loaded query={query}>
        {(range) => (
          <>
            <Incomplete of={range} />
            {whole ? (
              <Details {...{ range, whole }} />
            ) : (
              <Nothing>No events in this range.</Nothing>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Details({ range, whole }: { range: MetricRange; whole: MetricWindow }) {
  const { duration, objective } = whole;
  const points = timeline(range.windows, range);
  const common = { range, at: points.map(({ at }) => at) };
  const events = points.map(({ window }) =>
    window ? (1_000 * window.count) / (window.end - window.start) : 0,
  );
  return (
    <>
      <Figures
        of={{
          Events: count(whole.count),
          p50: span(duration?.p50),
          p95: span(duration?.p95),
          p99: span(duration?.p99),
          Slowest: span(duration?.max),
          "Burn rate": objective && compact(objective.burnRate),
        }}
      />
      <Panel title="Over time">
        <div className="charts">
          <Chart
            {...common}
            title="Duration"
            unit="ms"
            format={span}
            lines={PERCENTILES.map(([label, color]) => ({
              label,
              color,
              values: points.map(({ window }) => window?.duration?.[label] ?? null),
            }))}
          />
          <Chart
            {...common}
            title="Events a second"
            unit="rate"
            format={compact}
            lines={[{ label: "Events", color: "blue", values: events }]}
          />
        </div>
      </Panel>
      <Steps of={whole} />
      <Panel title="Slowest events">
        <Listing
          rows={whole.slowest.map((event, rank) => ({ ...event, rank }))}
          rowKey={({ rank }) => rank}
          empty="No event had a duration."
          columns={[
            ["Event", ({ id }) => <Name of={id ?? "–"} />, "lead"],
            ["At", ({ timestamp }) => <Moment at={timestamp} />],
            ["Correlation", ({ correlationId }) => correlationId && <Name of={correlationId} />],
            ["Owner", ({ ownerId }) => ownerId && <Name of={ownerId} />],
            ["User", ({ userId }) => userId && <Name of={userId} />],
            ["Took", (event) => span(event.duration), "figure"],
          ]}
        />
      </Panel>
    </>
  );
}

type Step = [name: string, times: Distribution];

function Steps({ of: { steps, duration } }: { of: MetricWindow }) {
  const share = ([, { sum }]: Step) =>
    duration?.sum ? (
      <>
        {percent(Math.round((100 * sum) / duration.sum) / 100)} <Share of={sum / duration.sum} />
      </>
    ) : null;
  return (
    <Panel
      title="Steps, longest first"
      tools={
        Object.keys(steps).length >= MAX_STEPS && (
          <span className="dim">Only the {MAX_STEPS} longest are listed.</span>
        )
      }
    >
      <LongListing
        rows={Object.entries(steps).sort(([, one], [, other]) => other.max - one.max)}
        rowKey={([name]) => name}
        empty="These events name no steps in their metrics field."
        columns={[
          ["Step", ([name]) => <Name of={name} />, "lead"],
          ["Events", ([, times]) => count(times.count), "figure"],
          ...(["mean", "p50", "p95", "p99", "max"] as const).map(
            (key): Column<Step> => [key, ([, times]) => span(times[key]), "figure"],
          ),
          ["Of all time", share, "figure"],
        ]}
      />
    </Panel>
  );
}

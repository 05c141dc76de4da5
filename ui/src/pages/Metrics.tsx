import { SELDOM_MS, useCounted } from "../api/queries";
import type { MetricRange, MetricWindow } from "../api/types";
import { StartByPost } from "../parts/Empty";
import { RangeFilter, TextFilter, useSince } from "../parts/Filters";
import { type Column, Listing, SlicePager, useSlice } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { Name } from "../parts/Text";
import { href, useRoute } from "../route";
import { count, percent, span } from "../words/figures";

export function Objective({ of: { objective } }: { of: MetricWindow }) {
  if (!objective) return null;
  const { ratio, target, thresholdMs } = objective;
  return (
    <span className={ratio < target ? "remark" : undefined}>
      {ratio < target ? "Missed" : "Met"}: {percent(ratio)} within {span(thresholdMs)}, against a
      target of {percent(target)}
    </span>
  );
}

/** Says so if a range reaches back past the windows that Weir keeps. */
export function Incomplete({ of: range }: { of: MetricRange }) {
  if (range.complete) return null;
  return (
    <p className="trouble">
      The start of this range is no longer kept, so these figures cover less than was asked for.
    </p>
  );
}

export function MetricsPage() {
  const { q, since, page } = useRoute().params;
  const params = { q, since: useSince(), ...useSlice() };
  const query = useCounted<MetricRange>("metrics", params, { everyMs: SELDOM_MS });
  const tools = (
    <>
      <TextFilter param="q" label="Filter event types" />
      <RangeFilter />
    </>
  );
  const event = { eventType: "Order.Ackn", duration: 250, metrics: { validation: 46 } };
  const start = (
    <StartByPost route="metrics" event={event}>
      No events in this range. One appears here once its window has closed, by default within about
      a minute:
    </StartByPost>
  );
  const link = ({ eventType, ownerType }: MetricWindow) => {
    const noOwnerType = (!ownerType && query.data?.body.grouped.includes(eventType)) || undefined;
    const owner = noOwnerType ? "no owner type" : ownerType;
    return (
      <Name
        of={owner ? `${eventType} (${owner})` : eventType}
        to={href("metrics", eventType, { ownerType, noOwnerType, since })}
      />
    );
  };
  return (
    <Page title="Business metrics">
      <Panel title="Event types" tools={tools}>
        <Loaded query={query}>
          {({ body, total }) => (
            <>
              <Incomplete of={body} />
              <Listing
                rows={body.metrics}
                rowKey={({ eventType, ownerType }) => JSON.stringify([eventType, ownerType])}
                empty={q || page ? "No event type matches." : start}
                columns={[
                  ["Event type", link, "lead"],
                  ["Objective", (row) => <Objective of={row} />, "prose"],
                  ["Events", (row) => count(row.count), "figure"],
                  ...(["p50", "p95", "p99", "max"] as const).map(
                    (key): Column<MetricWindow> => [
                      key,
                      (row) => span(row.duration?.[key]),
                      "figure",
                    ],
                  ),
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

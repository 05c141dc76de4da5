// A service's queues: what Weir wants of each, against what the instances report.

import { useApi, useDecisions } from "../../api/queries";
import type { ConsumerGroup, Queue, Service } from "../../api/types";
import { OrderButton } from "../../orders/OrderButton";
import { RangeFilter, useSince } from "../../parts/Filters";
import { Until } from "../../parts/Holds";
import { LagCharts, Partitions } from "../../parts/Lag";
import { LongListing } from "../../parts/Listing";
import { Loaded } from "../../parts/Loaded";
import { Panel } from "../../parts/Page";
import { colorOf, Status } from "../../parts/Status";
import { Name } from "../../parts/Text";
import { href, refined } from "../../route";
import { count, span } from "../../words/figures";
import { markOf, ruleOf, who } from "../../words/orders";
import { applied, wanted } from "../../words/queues";

export function Queues({ service }: { service: Service }) {
  return (
    <Panel title="Queues">
      <LongListing
        rows={service.queues}
        rowKey={({ name }) => name}
        empty="Its registrations and heartbeats name no queue, so it has no lag to measure."
        columns={[
          [
            "Queue",
            ({ name }) => (
              <Name
                of={name}
                to={service.queues.length > 1 ? refined({ queue: name }) : undefined}
              />
            ),
            "lead",
          ],
          ["Status", (queue) => <Status of={queue.status} />],
          ["Wanted", wanted],
          [
            "Applied",
            (queue) => {
              const { text, differs } = applied(service, queue);
              return <span className={differs ? "remark" : undefined}>{text}</span>;
            },
          ],
          ["Why", (queue) => <Reason of={queue} />, "prose"],
          ["Lag", (queue) => count(queue.lag ?? queue.backlog), "figure"],
          ["Age", (queue) => span(queue.ageMs), "figure"],
          ["Drains in", (queue) => span(queue.drainMs), "figure"],
          ["Actions", (queue) => <Actions service={service} queue={queue} />, "actions"],
        ]}
      />
    </Panel>
  );
}

function Reason({ of: { source, reason, expiresAt, autoscale, unapplied } }: { of: Queue }) {
  return (
    <>
      {unapplied && <div className="remark">Not applied: {unapplied}.</div>}
      {source === "default" ? (
        !autoscale && <span className="dim">Nothing holds or scales it</span>
      ) : (
        <div>
          By <bdi>{who(source)}</bdi>
          {reason && <bdi>: {reason}</bdi>}
          {source === "override" && (
            <span className="dim">
              {" "}
              (<Until at={expiresAt} />)
            </span>
          )}
        </div>
      )}
      {autoscale && (
        <div className="dim">
          Autoscaled from {autoscale.min} to {autoscale.max}
          {autoscale.dryRun && ", in a dry run"}
          {autoscale.reason !== reason && `: ${autoscale.reason}`}
        </div>
      )}
    </>
  );
}

function Actions({ service, queue }: { service: Service; queue: Queue }) {
  const target = { service: service.name, queue: queue.name };
  const hasOwnPause = service.overrides.some(
    ({ override }) => override.command === "pause" && override.queue === queue.name,
  );
  const consumers = queue.wantedConsumers ?? queue.consumers ?? undefined;
  return (
    <>
      {hasOwnPause ? (
        <OrderButton order={{ command: "resume", ...target }} />
      ) : (
        queue.paused &&
        ruleOf(queue.source) && (
          <OrderButton order={{ command: "resume", force: true, ...target }} />
        )
      )}
      <OrderButton order={{ command: "pause", ...target }} />
      <OrderButton order={{ command: "scale", consumers, ...target }} />
    </>
  );
}

export function QueueHistory({ service, queue }: { service: Service; queue: Queue }) {
  const filter = { service: service.name, since: useSince(), changed: true, limit: 200 };
  const marks = (useDecisions(filter).data?.decisions ?? [])
    .filter((one) => (one.queue ?? queue.name) === queue.name)
    .map((one) => ({ at: one.at, label: markOf(one), color: colorOf(one.command) }));
  return (
    <Panel title={`Queue ${queue.name} over time`} tools={<RangeFilter />}>
      <LagCharts of={{ service: service.name, queue: queue.name }} marks={marks} />
    </Panel>
  );
}

export function QueuePartitions({ group }: { group: string }) {
  const query = useApi<ConsumerGroup>(`groups/${encodeURIComponent(group)}`);
  return (
    <Panel title="Partitions" tools={<Name of={`Group ${group}`} to={href("groups", group)} />}>
      <Loaded query={query}>{({ partitions }) => <Partitions of={partitions} />}</Loaded>
    </Panel>
  );
}

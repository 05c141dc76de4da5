// Shows a service's queues, comparing what Weir wants of each with what the instances report.
//
// A column's third item is its style: "lead" names the row, "prose" wraps, and "figure" is aligned
// right.

import { useApi, useDecisions } from "../../api/queries";
import type { ConsumerGroup, Queue, Service } from "../../api/types";
import { PagedTable } from "../../components/DataTable";
import { LagCharts, Partitions } from "../../components/Lag";
import { LagRangeFilter, useLagRange } from "../../components/LagRange";
import { Loaded } from "../../components/Loaded";
import { Panel } from "../../components/Page";
import { Expiry } from "../../components/Pauses";
import { colorOf, Status } from "../../components/Status";
import { Name } from "../../components/Text";
import { formatLag } from "../../format/groups";
import { ruleOf } from "../../format/overrides";
import { applied, wanted } from "../../format/queues";
import { formatDuration } from "../../format/values";
import { OverrideButton } from "../../overrides/OverrideButton";
import { href, hrefWithFilters } from "../../route";
import { Records } from "../group/Records";

// Without a `lag` from the broker's offsets, a queue shows the `backlog` that its instances report.
export function Queues({ service }: { service: Service }) {
  return (
    <Panel title="Queues">
      <PagedTable
        rows={service.queues}
        rowKey={({ name }) => name}
        empty="Its registrations and heartbeats name no queue, so it has no lag to measure."
        columns={[
          [
            "Queue",
            ({ name }) => (
              <Name
                of={name}
                to={service.queues.length > 1 ? hrefWithFilters({ queue: name }) : undefined}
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
          ["Lag", (queue) => formatLag({ ...queue, lag: queue.lag ?? queue.backlog }), "figure"],
          ["Age", (queue) => formatDuration(queue.ageMs), "figure"],
          ["Drains in", (queue) => formatDuration(queue.drainMs), "figure"],
          ["Actions", (queue) => <Actions service={service} queue={queue} />, "actions"],
        ]}
      />
    </Panel>
  );
}

function Reason({ of: queue }: { of: Queue }) {
  const { source, actor, reason, expiresAt, autoscale, throttle, unapplied } = queue;
  // The queue's own source is that of its pause or its total, if it has either.
  const hasOtherCause = queue.paused || queue.wantedConsumers != null;
  return (
    <>
      {unapplied && <div className="remark">Not applied: {unapplied}.</div>}
      {source === "default" ? (
        !autoscale && <span className="dim">Nothing pauses or scales it</span>
      ) : (
        <div>
          By <bdi>{actor}</bdi>
          {reason && <bdi>: {reason}</bdi>}
          {source === "override" && (
            <span className="dim">
              {" "}
              (<Expiry at={expiresAt} />)
            </span>
          )}
        </div>
      )}
      {throttle && hasOtherCause && (
        <div>
          Also <bdi>{throttle.effect}</bdi>
        </div>
      )}
      {throttle?.limiting && <div className="dim">Records wait because of the throttle</div>}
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

// A plain resume ends a manual pause. With `force`, it also suspends the pauses of rules.
function Actions({ service, queue }: { service: Service; queue: Queue }) {
  const target = { service: service.name, queue: queue.name };
  const hasOwnPause = service.overrides.some(
    ({ override }) => override.command === "pause" && override.queue === queue.name,
  );
  const consumers = queue.wantedConsumers ?? queue.consumers ?? undefined;
  return (
    <>
      {hasOwnPause ? (
        <OverrideButton override={{ command: "resume", ...target }} />
      ) : (
        queue.paused &&
        ruleOf(queue.source) && (
          <OverrideButton override={{ command: "resume", force: true, ...target }} />
        )
      )}
      <OverrideButton override={{ command: "pause", ...target }} />
      <OverrideButton override={{ command: "scale", consumers, ...target }} />
      <OverrideButton override={{ command: "throttle", rate: queue.throttle?.rate, ...target }} />
    </>
  );
}

export function QueueHistory({ service, queue }: { service: Service; queue: Queue }) {
  const range = useLagRange();
  // The charts mark only the decisions that had an effect.
  const filter = { service: service.name, ...range.params, changed: true, limit: 200 };
  const marks = (useDecisions(filter).data?.decisions ?? [])
    .filter((one) => (one.queue ?? queue.name) === queue.name)
    .map((one) => ({ at: one.at, label: one.label, color: colorOf(one.command) }));
  return (
    <Panel title={`Queue ${queue.name} over time`} tools={<LagRangeFilter />}>
      <LagCharts of={{ service: service.name, queue: queue.name }} {...{ range, marks }} />
    </Panel>
  );
}

export function QueuePartitions({ group }: { group: string }) {
  const query = useApi<ConsumerGroup>(`groups/${encodeURIComponent(group)}`);
  return (
    <>
      <Panel title="Partitions" tools={<Name of={`Group ${group}`} to={href("groups", group)} />}>
        <Loaded query={query}>{({ partitions }) => <Partitions of={partitions} />}</Loaded>
      </Panel>
      {query.data && <Records of={query.data} />}
    </>
  );
}

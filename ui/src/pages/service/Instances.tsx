// The panel of a service's instances, with those that have problems first.
//
// A column's third item is its style: "lead" names the row, "prose" wraps, and "figure" is aligned
// right.

import type { Instance, Service } from "../../api/types";
import { PagedTable } from "../../components/DataTable";
import { TextFilter } from "../../components/Filters";
import { Panel } from "../../components/Page";
import { Status } from "../../components/Status";
import { Name, RelativeTime, SignalValues } from "../../components/Text";
import { counted, sentence } from "../../format/values";
import { useRoute } from "../../route";

// `control` says whether the instance has applied the last control record. `problem` is its own
// account of why it is not ready or has not started its consumers.
const problemCount = ({ ready, control, problem }: Instance): number =>
  Number(!ready) + Number(control === "overdue") + Number(Boolean(problem));

export function Instances({ service }: { service: Service }) {
  const part = useRoute().params.instance?.toLowerCase() ?? "";
  const rows = service.instances.filter(({ instance }) => instance.toLowerCase().includes(part));
  return (
    <Panel title="Instances" tools={<TextFilter param="instance" label="Filter instances" />}>
      <PagedTable
        rows={rows.sort((one, other) => problemCount(other) - problemCount(one))}
        rowKey={({ instance }) => instance}
        empty={part ? "No instance matches." : "It has no instance."}
        columns={[
          [
            "Instance",
            ({ instance, version, url }) => (
              <>
                <Name of={instance} />
                <div className="name dim">{[version, url].filter(Boolean).join(" · ")}</div>
              </>
            ),
            "lead",
          ],
          [
            "Status",
            ({ status, ready }) => <Status of={status === "up" && !ready ? "unready" : status} />,
          ],
          ["Last command", ({ control }) => control && <Status of={control} />],
          ["Reports", (instance) => <Reports of={instance} />, "prose"],
          ["Last seen", ({ lastSeen }) => <RelativeTime at={lastSeen} />, "figure"],
        ]}
      />
    </Panel>
  );
}

function Reports({ of }: { of: Instance }) {
  // `reason` says why the status or the readiness last changed. `unapplied` is a clause that says
  // why the last command does not count as applied.
  const { ready, reason, problem, unapplied, uncontrolled = [], probe, queues, gauges } = of;
  return (
    <>
      {!ready && <div className="remark">{reason}</div>}
      {problem && (ready || !reason.includes(problem)) && (
        <div className="remark">{sentence(problem)}</div>
      )}
      {unapplied && <div className="remark">Not applied: it {unapplied}.</div>}
      {uncontrolled.length > 0 && (
        <div className="remark">
          Weir cannot pause or scale{" "}
          <bdi>
            {uncontrolled.map(({ name, kind }) => (kind ? `${name} (${kind})` : name)).join(", ")}
          </bdi>
          .
        </div>
      )}
      {probe && probe.status !== "up" && (
        <div>
          Its probe is {probe.status}
          {probe.detail && `: ${probe.detail}`}
        </div>
      )}
      {of.metricsProblem && <div>Its metrics URL gives no gauges: {of.metricsProblem}</div>}
      {queues.map(({ name, paused, consumers }) => (
        <div key={name}>
          <bdi>{name}</bdi>:{" "}
          {paused ? "paused" : consumers == null ? "running" : counted(consumers, "consumer")}
        </div>
      ))}
      <SignalValues of={gauges} />
    </>
  );
}

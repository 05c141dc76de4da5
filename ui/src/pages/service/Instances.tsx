import type { Instance, Service } from "../../api/types";
import { LongListing } from "../../parts/Listing";
import { Panel } from "../../parts/Page";
import { Status } from "../../parts/Status";
import { Ago, Name, SignalValues } from "../../parts/Text";
import { counted } from "../../words/figures";

const trouble = ({ ready, control }: Instance): number =>
  Number(!ready) + Number(control === "overdue");

export function Instances({ service }: { service: Service }) {
  return (
    <Panel title="Instances">
      <LongListing
        rows={[...service.instances].sort((one, other) => trouble(other) - trouble(one))}
        rowKey={({ instance }) => instance}
        empty="It has no instance."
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
          ["Orders", ({ control }) => control && <Status of={control} />],
          ["Reports", (instance) => <Reports of={instance} />, "prose"],
          ["Last seen", ({ lastSeen }) => <Ago at={lastSeen} />, "figure"],
        ]}
      />
    </Panel>
  );
}

function Reports({ of: { ready, reason, probe, queues, gauges } }: { of: Instance }) {
  return (
    <>
      {!ready && <div className="remark">{reason}</div>}
      {probe && probe.status !== "up" && (
        <div>
          Its probe is {probe.status}
          {probe.detail && `: ${probe.detail}`}
        </div>
      )}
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

// One service: what it is to do and why, what it does, and its backlog over time.

import { useState } from "react";
import { useLive } from "../api/live";
import { useApi, useLastError, useService } from "../api/queries";
import type { LetterSummary, Overview, Service } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { LatestDecisions } from "../parts/Decisions";
import { StandingOverride, standingKey } from "../parts/Holds";
import { LongListing } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Figures, Page, Panel } from "../parts/Page";
import { ruleColumns } from "../parts/Rules";
import { Status } from "../parts/Status";
import { Name } from "../parts/Text";
import { href, useRoute } from "../route";
import { phrases } from "../words/concerns";
import { count, percent, sentence } from "../words/figures";
import { Instances } from "./service/Instances";
import { QueueHistory, QueuePartitions, Queues } from "./service/Queues";

export function ServicePage({ name }: { name: string }) {
  const query = useService(name);
  const error = useLastError(query);
  const service = error ? undefined : query.data;
  const stands = (command: string) =>
    service?.overrides.some(({ override }) => override.command === command);
  // While the service cannot be read, any order may be the right one.
  const actions = (service || error) && (
    <>
      {(!service || stands("pause")) && (
        <OrderButton isMain={Boolean(service)} order={{ command: "resume", service: name }} />
      )}
      <OrderButton order={{ command: "pause", service: name }} />
      {!service && <OrderButton order={{ command: "scale", service: name }} />}
      <OrderButton order={{ command: stands("freeze") ? "unfreeze" : "freeze", service: name }} />
      {service?.overrides.length !== 0 && (
        <OrderButton order={{ command: "clear", service: name }} />
      )}
      {service && !service.alive && <OrderButton order={{ command: "forget", service: name }} />}
    </>
  );
  const badges = service && (
    <>
      <Status of={service.status} />
      {service.paused && <Status of="paused" />}
      {stands("freeze") && <Status of="frozen" />}
    </>
  );
  return (
    <Page title={name} about={service?.description} {...{ badges, actions }}>
      <Loaded query={query}>{(service) => <Details service={service} />}</Loaded>
    </Page>
  );
}

function Details({ service }: { service: Service }) {
  const { name, instances, queues, overrides, rules, windows } = service;
  const chosen = useRoute().params.queue;
  const [oldest] = [...queues].sort((one, other) => (other.ageMs ?? 0) - (one.ageMs ?? 0));
  const [first] = useState(oldest?.name);
  const queue = queues.find((one) => one.name === (chosen ?? first)) ?? queues[0];
  const summary = useApi<LetterSummary>("letters/summary", { service: name }).data;
  const letters = summary && (Object.values(summary.services)[0] ?? { parked: 0, waiting: 0 });
  const toLetters = (state: "parked" | "waiting") => (
    <a href={href("letters", undefined, { service: name, state })}>{count(letters?.[state])}</a>
  );
  const dependencies = Object.entries(service.dependencies);
  return (
    <>
      <Reasons name={name} />
      <Figures
        of={{
          "Live instances": `${count(instances.filter(({ alive }) => alive).length)} of ${count(instances.length)}`,
          Lag: count(service.lag),
          "Available, 15 min": percent(windows["15m"]?.availability),
          "Flaps, 15 min": count(windows["15m"]?.flaps),
          "Parked letters": toLetters("parked"),
          "Letters in retry": toLetters("waiting"),
        }}
      />
      {overrides.length > 0 && (
        <Panel title="Overrides">
          <ul className="items">
            {overrides.map((one) => (
              <StandingOverride key={standingKey(one)} of={one} />
            ))}
          </ul>
        </Panel>
      )}
      <Queues service={service} />
      {queue && <QueueHistory key={queue.name} service={service} queue={queue} />}
      <div className="split">
        <div className="stack">
          <Instances service={service} />
          {rules.length > 0 && (
            <Panel title="Rules">
              <LongListing rows={rules} rowKey={(rule) => rule.name} columns={ruleColumns()} />
            </Panel>
          )}
          {queue?.group && <QueuePartitions key={queue.group} group={queue.group} />}
        </div>
        <div className="stack">
          {dependencies.length > 0 && (
            <Panel title="Dependencies">
              <ul className="items">
                {dependencies.map(([dependency, status]) => (
                  <li key={dependency} className="sided">
                    <Name of={dependency} />
                    <Status of={status} />
                  </li>
                ))}
              </ul>
            </Panel>
          )}
          <LatestDecisions filter={{ service: name }} limit={8} />
        </div>
      </div>
    </>
  );
}

/** What the overview says of this service. */
function Reasons({ name }: { name: string }) {
  const isIt = (row: { name: string }) => row.name === name;
  const streamed = useLive().overview?.services.find(isIt);
  const asked = useApi<Overview>("overview", { q: name }, { enabled: !streamed });
  const row = streamed ?? asked.data?.services.find(isIt);
  if (!row?.why.length) return null;
  return (
    <section className="concerns" aria-label="What is wrong" data-severity={row.severity}>
      {phrases(row).map((phrase) => (
        <div key={phrase}>{sentence(phrase)}</div>
      ))}
    </section>
  );
}

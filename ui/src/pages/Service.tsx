// The page of one service: how Weir has paused or scaled it and why, what its instances report, and
// its lag over time.

import { Badge, Button } from "@mantine/core";
import { useState } from "react";
import { useLive } from "../api/live";
import { useApi, useLastError, useService } from "../api/queries";
import type { LetterSummary, Overview, Service } from "../api/types";
import { PagedTable } from "../components/DataTable";
import { LatestDecisions } from "../components/Decisions";
import { LimitTable } from "../components/Limits";
import { Loaded } from "../components/Loaded";
import { Page, Panel, Stats } from "../components/Page";
import { OverrideItem, overrideKey } from "../components/Pauses";
import { ruleColumns } from "../components/Rules";
import { Schedules } from "../components/Schedules";
import { Status } from "../components/Status";
import { Name } from "../components/Text";
import { phrases } from "../format/concerns";
import { formatLag } from "../format/groups";
import { count, percent, sentence } from "../format/values";
import { OverrideButton } from "../overrides/OverrideButton";
import { href, useRoute } from "../route";
import { Instances } from "./service/Instances";
import { QueueHistory, QueuePartitions, Queues } from "./service/Queues";

export function ServicePage({ name }: { name: string }) {
  const query = useService(name);
  const error = useLastError(query);
  const { since, at } = useRoute().params;
  const service = error ? undefined : query.data;
  const hasOverride = (command: string) =>
    service?.overrides.some(({ override }) => override.command === command);
  // If the service cannot be read, its state is unknown, so every command is offered.
  const actions = (service || error) && (
    <>
      <Button variant="default" component="a" href={href("timeline", name, { since, at })}>
        Timeline
      </Button>
      {(!service || hasOverride("pause")) && (
        <OverrideButton
          isPrimary={Boolean(service)}
          override={{ command: "resume", service: name }}
        />
      )}
      <OverrideButton override={{ command: "pause", service: name }} />
      {!service && <OverrideButton override={{ command: "scale", service: name }} />}
      <OverrideButton
        override={{ command: hasOverride("freeze") ? "unfreeze" : "freeze", service: name }}
      />
      {service?.overrides.length !== 0 && (
        <OverrideButton override={{ command: "clear", service: name }} />
      )}
      {service && !service.alive && (
        <OverrideButton override={{ command: "forget", service: name }} />
      )}
    </>
  );
  const badges = service && (
    <>
      <Status of={service.status} />
      {service.paused && <Status of="paused" />}
      {hasOverride("freeze") && <Status of="frozen" />}
      {Object.entries(service.labels ?? {}).map(([key, value]) => (
        <Badge key={key} variant="default" tt="none">
          <bdi>{`${key}=${value}`}</bdi>
        </Badge>
      ))}
    </>
  );
  return (
    <Page title={name} about={service?.description} {...{ badges, actions }}>
      <Loaded query={query}>{(service) => <Details service={service} />}</Loaded>
    </Page>
  );
}

function Details({ service }: { service: Service }) {
  // `windows` has the service's recent health: the share of time with a ready instance, and the
  // flaps, which count how often an instance went down or stopped being ready.
  const { name, instances, queues, overrides, rules, windows, limits = [] } = service;
  const chosen = useRoute().params.queue;
  const [oldest] = [...queues].sort((one, other) => (other.ageMs ?? 0) - (one.ageMs ?? 0));
  // The queue with the oldest record is chosen once, so that the charts do not switch by
  // themselves.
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
      <Stats
        of={{
          "Live instances": `${count(instances.filter(({ alive }) => alive).length)} of ${count(instances.length)}`,
          Lag: formatLag(service),
          "Available, 15 min": percent(windows["15m"]?.availability),
          "Flaps, 15 min": count(windows["15m"]?.flaps),
          "Parked letters": toLetters("parked"),
          "Letters in retry": toLetters("waiting"),
        }}
      />
      {limits.length > 0 && (
        <Panel title="Limits">
          <LimitTable of={limits} />
        </Panel>
      )}
      {overrides.length > 0 && (
        <Panel title="Overrides">
          <ul className="items">
            {overrides.map((one) => (
              <OverrideItem key={overrideKey(one)} of={one} />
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
              <PagedTable
                rows={rules}
                rowKey={(rule) => rule.name}
                columns={ruleColumns(() => name)}
              />
            </Panel>
          )}
          <Schedules of={service.schedules} service={name} />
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

/** Shows what the overview page reports as wrong with this service. */
function Reasons({ name }: { name: string }) {
  const isThisService = (row: { name: string }) => row.name === name;
  // The overview that Weir streams may lack this service, whose row is then fetched.
  const streamed = useLive().overview?.services.find(isThisService);
  const fetched = useApi<Overview>("overview", { q: name }, { enabled: !streamed });
  const row = streamed ?? fetched.data?.services.find(isThisService);
  if (!row?.why.length) return null;
  return (
    <section className="concerns" aria-label="What is wrong" data-severity={row.severity}>
      {phrases(row).map((phrase) => (
        <div key={phrase}>{sentence(phrase)}</div>
      ))}
    </section>
  );
}

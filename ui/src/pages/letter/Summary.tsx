// What holds letters, the orders under way, and the letters counted by error.

import { Alert } from "@mantine/core";
import type { LetterGroup, LetterSummary } from "../../api/types";
import { OrderButton } from "../../orders/OrderButton";
import { LongListing } from "../../parts/Listing";
import { Panel } from "../../parts/Page";
import { Name, Target } from "../../parts/Text";
import { href } from "../../route";
import { count, counted, failure, sentence } from "../../words/figures";
import { failureLine } from "../../words/letters";
import { title } from "../../words/orders";

/** With `services`, it shows only what is theirs. */
export function Summary({ of, services }: { of: LetterSummary; services?: string[] }) {
  const isAsked = ({ service }: { service?: string }) =>
    !services || services.some((name) => name === service);
  const running = of.orders.filter(({ over, override }) => !over && isAsked(override));
  const [holds, groups] = [of.holds.filter(isAsked), of.groups.filter(isAsked)];
  return (
    <>
      {of.full && <Alert color="red">The store is full. New letters wait in Kafka for room.</Alert>}
      {holds.length + running.length > 0 && (
        <Alert color="blue" role="status">
          {running.map(({ override, startedAt, done, selected }) => (
            <div key={`${startedAt} ${override.id}`}>
              Under way: {title(override)}, {count(done)} of {count(selected)} done.
            </div>
          ))}
          {holds.slice(0, 10).map(({ lane, service, queue, target, reason, cure, letters }) => (
            <div key={lane}>
              Weir holds {counted(letters, "letter")} of{" "}
              <bdi>{queue ? `${service} / ${queue}` : service}</bdi>
              {target && <bdi> to {target}</bdi>}: {reason}. Cure: {sentence(cure)}
            </div>
          ))}
          {holds.length > 10 && <div>And {count(holds.length - 10)} more.</div>}
        </Alert>
      )}
      {groups.length > 0 && (
        <Panel title="By error">
          <LongListing
            rows={groups}
            size={8}
            rowKey={({ service, row }) => JSON.stringify([service, row])}
            columns={[
              ["Service", ({ service }) => <Target of={{ service }} />, "lead"],
              ["Target", ({ target }) => target && <Name of={target} />],
              ["Error", (group) => <GroupError of={group} />, "prose"],
              ["Parked", (group) => count(group.parked), "figure"],
              ["Waiting", (group) => count(group.waiting), "figure"],
              ["Actions", (group) => <GroupActions of={group} />, "actions"],
            ]}
          />
        </Panel>
      )}
    </>
  );
}

/** Errors that differ only in their numbers share a row, so it also shows one as it really is. */
function GroupError({ of: group }: { of: LetterGroup }) {
  const { service, row, error, example } = group;
  return (
    <>
      <a href={href("letters", undefined, { service, row })}>{failure(group)}</a>
      {example && example !== error && (
        <div className="dim">Such as: {failureLine({ error: example })}</div>
      )}
    </>
  );
}

/** For its parked letters; or, if it has none, for those that wait. */
function GroupActions({ of: group }: { of: LetterGroup }) {
  const state = group.parked > 0 ? "parked" : "waiting";
  const which = { service: group.service, filter: { state, row: group.row } };
  return (["replay", "discard"] as const).map((command) => (
    <OrderButton key={command} order={{ command, ...which }} expected={group[state]} />
  ));
}

// Dead letters, by error and one by one.

import { Alert, Button } from "@mantine/core";
import { useApi } from "../api/queries";
import type { Letter, LetterGroup, LetterSummary, Paged } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { StartByPost } from "../parts/Empty";
import { ChoiceFilter, TextFilter } from "../parts/Filters";
import { CursorPager, Listing, LongListing, noMatch, PAGE_ROWS } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Ago, Name, Target } from "../parts/Text";
import { href, useRoute } from "../route";
import { count, counted, failure } from "../words/figures";
import { filterOf, HOLDS } from "../words/letters";
import { title } from "../words/orders";
import { LetterActions } from "./Letter";

const STATES = {
  "": "Parked and waiting",
  parked: "Parked",
  waiting: "Waiting",
  settled: "Settled",
};
const EXAMPLE = { id: "pay-17", service: "accounts", status: 503, payload: { amount: 12 } };

export function LettersPage() {
  const { service, state, target, status, error, cursor } = useRoute().params;
  const filter = { state, target, status, error };
  const isFiltered = [service, cursor, ...Object.values(filter)].some(Boolean);
  const summary = useApi<LetterSummary>("letters/summary", { service });
  const params = { service, ...filter, cursor, limit: PAGE_ROWS };
  const list = useApi<Paged & { letters: Letter[] }>("letters", params);
  const tools = (
    <>
      <TextFilter param="service" label="Service" />
      <TextFilter param="target" label="Target" />
      <TextFilter param="status" label="HTTP status" />
      <TextFilter param="error" label="Error" />
      <ChoiceFilter param="state" label="State" choices={STATES} />
    </>
  );
  const actions = (
    <>
      {service && state !== "settled" && (
        <>
          <OrderButton order={{ command: "replay", service, filter }}>Replay these</OrderButton>
          <OrderButton order={{ command: "discard", service, filter }}>Discard these</OrderButton>
        </>
      )}
      {isFiltered && (
        <Button variant="subtle" component="a" href="#/letters">
          Show all
        </Button>
      )}
    </>
  );
  const start = (
    <StartByPost route="dead-letters" event={EXAMPLE}>
      No letter is parked or waiting. A service hands over what has failed like this:
    </StartByPost>
  );
  return (
    <Page title="Dead letters" actions={actions}>
      <Loaded query={summary}>{(summary) => <Summary of={summary} />}</Loaded>
      <Panel title="Letters" tools={tools}>
        <Loaded query={list}>
          {(page) => (
            <>
              <Listing
                rows={page.letters}
                rowKey={({ service, id }) => JSON.stringify([service, id])}
                empty={isFiltered ? noMatch(page) : start}
                columns={[
                  [
                    "Letter",
                    ({ service, id }) => <Name of={id} to={href("letters", id, { service })} />,
                    "lead",
                  ],
                  ["State", (row) => <Status of={row.outcome ?? row.state} />],
                  ["Service", ({ service }) => <Target of={{ service }} />],
                  ["Last failure", failure, "prose"],
                  ["Attempts", (row) => count(row.attempts), "figure"],
                  ["Came", (row) => <Ago at={row.receivedAt} />, "figure"],
                  ["Actions", (row) => <LetterActions of={row} />, "actions"],
                ]}
              />
              <CursorPager of={page} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

function Summary({ of: { full, groups, holds, orders } }: { of: LetterSummary }) {
  const running = orders.filter(({ over }) => !over);
  const toLetters = (group: LetterGroup) =>
    href("letters", undefined, { service: group.service, ...filterOf(group) });
  return (
    <>
      {full && <Alert color="red">The store is full. New letters wait in Kafka for room.</Alert>}
      {holds.length + running.length > 0 && (
        <Alert color="blue" role="status">
          {running.map(({ override, startedAt, done, selected }) => (
            <div key={`${startedAt} ${override.id}`}>
              Under way: {title(override)}, {count(done)} of {count(selected)} done.
            </div>
          ))}
          {holds.slice(0, 10).map(({ service, target, hold, letters }) => (
            <div key={JSON.stringify([service, target, hold])}>
              Weir holds {counted(letters, "letter")} of <bdi>{service}</bdi>
              {target && <bdi> to {target}</bdi>}: {HOLDS[hold] ?? hold}.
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
            rowKey={({ parked, waiting, ...kind }) => JSON.stringify(kind)}
            columns={[
              ["Service", ({ service }) => <Target of={{ service }} />, "lead"],
              ["Target", ({ target }) => target && <Name of={target} />],
              ["Error", (group) => <a href={toLetters(group)}>{failure(group)}</a>, "prose"],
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

/** For its parked letters; or, if it has none, for those that wait. */
function GroupActions({ of: group }: { of: LetterGroup }) {
  const state = group.parked > 0 ? "parked" : "waiting";
  const which = { service: group.service, filter: { state, ...filterOf(group) } };
  return (["replay", "discard"] as const).map((command) => (
    <OrderButton key={command} order={{ command, ...which }} expected={group[state]} />
  ));
}

// Dead letters, by error and one by one.

import { Button } from "@mantine/core";
import { useApi } from "../api/queries";
import type { LetterSummary } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { StartByPost } from "../parts/Empty";
import { ChoiceFilter, TextFilter } from "../parts/Filters";
import { CursorPager, noMatch } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Page, Panel } from "../parts/Page";
import { refined, useRoute } from "../route";
import { servicesMatching } from "../words/letters";
import { LetterList } from "./letter/List";
import { Summary } from "./letter/Summary";
import { useLetters } from "./letter/useLetters";

const STATES = {
  "": "Parked and waiting",
  parked: "Parked",
  waiting: "Waiting",
  settled: "Settled",
};
const EXAMPLE = { id: "pay-17", service: "accounts", status: 503, payload: { amount: 12 } };

export function LettersPage() {
  const { service: typed, state, target, status, id, row, error, cursor } = useRoute().params;
  const given = Object.entries({ state, target, status, id, row, error });
  const filter = Object.fromEntries(given.filter(([, value]) => value?.trim()));
  const isFiltered = [typed, cursor, ...Object.values(filter)].some(Boolean);
  const summary = useApi<LetterSummary>("letters/summary");
  const matches = typed && servicesMatching(typed, Object.keys(summary.data?.services ?? {}));
  // A name that the summary lacks is asked for as it is typed.
  const services = typed ? (matches && matches.length > 0 ? matches : [typed]) : undefined;
  // An order is about one service, and the dialog gives its whole name.
  const service = services?.length === 1 ? services[0] : undefined;
  // A summary of all services may be cut short, and that of one has all its rows.
  const own = useApi<LetterSummary>("letters/summary", { service }, { enabled: !!service });
  const list = useLetters(services, filter, cursor, !typed || !summary.isLoading);
  const tools = (
    <>
      <TextFilter param="id" label="Id or correlation id" />
      <TextFilter param="service" label="Service" />
      <TextFilter param="target" label="Target" />
      <TextFilter param="status" label="HTTP status" />
      <TextFilter param="error" label="Error" />
      <ChoiceFilter param="state" label="State" choices={STATES} />
      {row && (
        <Button variant="light" component="a" href={refined({ row: undefined })}>
          Only one row of errors ×
        </Button>
      )}
    </>
  );
  const which = Object.keys(filter).length > 0 ? { service, filter } : { service, all: true };
  const actions = (
    <>
      {service && state !== "settled" && (
        <>
          <OrderButton order={{ command: "replay", ...which }}>Replay these</OrderButton>
          <OrderButton order={{ command: "discard", ...which }}>Discard these</OrderButton>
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
      <Loaded query={service ? own : summary}>
        {(summary) => <Summary of={summary} services={services} />}
      </Loaded>
      <Panel title="Letters" tools={tools}>
        <Loaded query={list}>
          {(page) => (
            <>
              <LetterList letters={page.letters} empty={isFiltered ? noMatch(page) : start} />
              <CursorPager of={page} />
            </>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}

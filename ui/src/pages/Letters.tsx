// The page of dead letters, grouped by error and listed one by one. A waiting letter will be
// retried, a parked one needs an operator, and a settled one has its final outcome.

import { Button } from "@mantine/core";
import { useApi } from "../api/queries";
import type { LetterSummary } from "../api/types";
import { CursorPager, noMatch } from "../components/DataTable";
import { GettingStartedWithCurl } from "../components/Empty";
import { ChoiceFilter, TextFilter } from "../components/Filters";
import { Loaded } from "../components/Loaded";
import { Page, Panel } from "../components/Page";
import { servicesMatching } from "../format/letters";
import { OverrideButton } from "../overrides/OverrideButton";
import { hrefWithFilters, useRoute } from "../route";
import { Export } from "./letter/Export";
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
  // `row` names one row of the summary, which groups letters by service and error.
  const { service: typed, state, target, status, id, row, error, cursor } = useRoute().params;
  const given = Object.entries({ state, target, status, id, row, error });
  const filter = Object.fromEntries(given.filter(([, value]) => value?.trim()));
  const isFiltered = [typed, cursor, ...Object.values(filter)].some(Boolean);
  const summary = useApi<LetterSummary>("letters/summary");
  const matches = typed && servicesMatching(typed, Object.keys(summary.data?.services ?? {}));
  // If no service in the summary matches, the typed name is used as it is.
  const services = typed ? (matches && matches.length > 0 ? matches : [typed]) : undefined;
  // An override applies to one service, so the buttons need exactly one match.
  const service = services?.length === 1 ? services[0] : undefined;
  // The summary of all services may be truncated, while that of one service is complete.
  const own = useApi<LetterSummary>("letters/summary", { service }, { enabled: !!service });
  // With a typed service, the list is not read until the summary has given the matching names.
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
        <Button variant="light" component="a" href={hrefWithFilters({ row: undefined })}>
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
          <OverrideButton override={{ command: "replay", ...which }}>Replay these</OverrideButton>
          <OverrideButton override={{ command: "discard", ...which }}>Discard these</OverrideButton>
        </>
      )}
      {state !== "settled" && <Export services={services} filter={filter} />}
      {isFiltered && (
        <Button variant="subtle" component="a" href="#/letters">
          Show all
        </Button>
      )}
    </>
  );
  const start = (
    <GettingStartedWithCurl route="dead-letters" event={EXAMPLE}>
      No letter is parked or waiting. A service hands over what has failed like this:
    </GettingStartedWithCurl>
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

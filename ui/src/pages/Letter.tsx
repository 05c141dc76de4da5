// One letter: why it stands where it does, its attempts, and what it holds.

import { Alert } from "@mantine/core";
import { useApi } from "../api/queries";
import type { Attempt, Letter } from "../api/types";
import { OrderButton } from "../orders/OrderButton";
import { LongListing } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { Facts, Page, Panel } from "../parts/Page";
import { Status } from "../parts/Status";
import { Ago, Moment, Name, Target } from "../parts/Text";
import { href, useRoute } from "../route";
import { failure, sentence, span } from "../words/figures";
import { CAUSES } from "../words/letters";
import { Payload } from "./letter/Payload";

export function LetterActions({ of: { service, id, state, cause } }: { of: Letter }) {
  if (state === "settled") return null;
  const which = { service, letters: [id] };
  const caution =
    cause === "unrepeatable"
      ? "This call has no idempotency key, and may have taken effect. If it did, a replay does it twice."
      : undefined;
  return (
    <>
      <OrderButton order={{ command: "replay", ...which }} caution={caution} />
      <OrderButton order={{ command: "discard", ...which }} />
    </>
  );
}

export function LetterPage({ name }: { name: string }) {
  const query = useApi<Letter>("letter", { service: useRoute().params.service, id: name });
  const known = query.data;
  return (
    <Page
      title={`Letter ${name}`}
      badges={known && <Status of={known.outcome ?? known.state} />}
      about={known?.cause && `Parked because ${CAUSES[known.cause] ?? known.cause}.`}
      actions={known && <LetterActions of={known} />}
    >
      <Loaded query={query}>
        {(letter) => (
          <>
            <Held of={letter} />
            <Panel title="Letter">
              <Facts
                of={{
                  Service: <Target of={letter} />,
                  Target: letter.target,
                  Topic: letter.topic,
                  "Last failure": failure(letter),
                  Came: <Moment at={letter.receivedAt} />,
                  "Next attempt": letter.dueAt && <Ago at={letter.dueAt} />,
                  Policy: letter.policy,
                  "Correlation id": letter.correlationId,
                  "Discarded by": letter.discarded && (
                    <Name of={letter.discarded.by ?? "an operator who gave no name"} />
                  ),
                  "Discarded at": letter.discarded && letter.endedAt && (
                    <Moment at={letter.endedAt} />
                  ),
                  Reason: letter.discarded?.reason,
                }}
              />
            </Panel>
            <Payload of={letter} />
            <Panel title="Attempts">
              <Attempts of={letter.history} />
            </Panel>
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** What keeps a letter from its next attempt, and what ends that. */
function Held({ of: { service, held, behind } }: { of: Letter }) {
  if (!held && !behind) return null;
  return (
    <Alert color="blue" role="status">
      {held && <div>{`Held because ${held.reason}. Cure: ${sentence(held.cure)}`}</div>}
      {behind && (
        <div>
          It keeps its order behind <Name of={behind} to={href("letters", behind, { service })} />.
          If that letter is parked, replay or discard it first.
        </div>
      )}
    </Alert>
  );
}

function Attempts({ of }: { of: Attempt[] }) {
  const word = ({ result }: Attempt) => (result ? (result.ok ? "succeeded" : "failed") : "pending");
  return (
    <LongListing
      rows={[...of].reverse()}
      rowKey={({ attempt }) => attempt}
      empty="Weir has made no attempt."
      columns={[
        ["Attempt", ({ attempt }) => `No. ${attempt}`, "lead"],
        ["Result", (row) => <Status of={word(row)} />],
        ["Started", (row) => <Moment at={row.startedAt} />],
        ["By", ({ instance }) => <Name of={instance ?? "Weir"} />],
        ["Failure", ({ result }) => result && !result.ok && failure(result), "prose"],
        ["Took", (row) => span(row.endedAt && row.endedAt - row.startedAt), "figure"],
      ]}
    />
  );
}

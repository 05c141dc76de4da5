// The page of one dead letter: its state and the reason for it, its payload, and Weir's attempts to
// retry it. A parked letter waits for an operator, and a settled one has its final outcome.
//
// A column's third item is its style: "lead" names the row, "prose" wraps, and "figure" is aligned
// right.
// `Target` links to the letter's service or queue. It is unrelated to the letter's `target`, the
// system that the failed call was for.

import { Alert } from "@mantine/core";
import { useApi } from "../api/queries";
import type { Attempt, Letter } from "../api/types";
import { PagedTable } from "../components/DataTable";
import { Loaded } from "../components/Loaded";
import { Fields, Page, Panel } from "../components/Page";
import { Status } from "../components/Status";
import { Name, RelativeTime, Target, Timestamp } from "../components/Text";
import { formatDuration, sentence } from "../format/values";
import { OverrideButton } from "../overrides/OverrideButton";
import { href, useRoute } from "../route";
import { Payload } from "./letter/Payload";

export function LetterActions({ of: { service, id, state, cause } }: { of: Letter }) {
  if (state === "settled") return null;
  const which = { service, letters: [id] };
  const warning =
    cause === "unrepeatable"
      ? "This call has no idempotency key, and may have taken effect. If it did, a replay does it twice."
      : undefined;
  return (
    <>
      <OverrideButton override={{ command: "replay", ...which }} warning={warning} />
      <OverrideButton override={{ command: "discard", ...which }} />
    </>
  );
}

export function LetterPage({ name }: { name: string }) {
  const query = useApi<Letter>("letter", { service: useRoute().params.service, id: name });
  const known = query.data;
  const link = (id: string) => (
    <Name of={id} to={href("letters", id, { service: known?.service })} />
  );
  return (
    <Page
      title={`Letter ${name}`}
      badges={known && <Status of={known.outcome ?? known.state} />}
      about={known?.parkedBecause && `Parked because ${known.parkedBecause}.`}
      actions={known && <LetterActions of={known} />}
    >
      <Loaded query={query}>
        {(letter) => (
          <>
            <Held of={letter} />
            <Panel title="Letter">
              <Fields
                of={{
                  Service: <Target of={letter} />,
                  Target: letter.target,
                  Topic: letter.topic,
                  "Last failure": letter.lastFailure,
                  Received: <Timestamp at={letter.receivedAt} />,
                  "Next attempt": letter.dueAt && <RelativeTime at={letter.dueAt} />,
                  Policy: letter.policy,
                  "Correlation id": letter.correlationId,
                  "Edit of": letter.edit && link(letter.edit.of),
                  "Edited by": letter.edit?.by && <Name of={letter.edit.by} />,
                  "Edited because": letter.edit?.reason,
                  "Replaced by": letter.discarded?.replacedBy && link(letter.discarded.replacedBy),
                  "Discarded by": letter.discarded && (
                    <Name of={letter.discarded.by ?? "an operator who gave no name"} />
                  ),
                  "Discarded at": letter.discarded && letter.endedAt && (
                    <Timestamp at={letter.endedAt} />
                  ),
                  Reason: letter.discarded?.reason,
                }}
              />
            </Panel>
            <Payload key={letter.id} of={letter} />
            <Panel title="Attempts">
              <Attempts of={letter} />
            </Panel>
          </>
        )}
      </Loaded>
    </Page>
  );
}

/**
 * Shows what delays a letter's next attempt, and how to fix that. `behind` is the id of an earlier
 * letter that must be settled first.
 */
function Held({ of: { service, held, behind } }: { of: Letter }) {
  if (!held && !behind) return null;
  return (
    <Alert color="blue" role="status">
      {held && <div>{`Held because ${held.reason}. Fix: ${sentence(held.cure ?? "")}`}</div>}
      {behind && (
        <div>
          To stay in order, it waits for{" "}
          <Name of={behind} to={href("letters", behind, { service })} />. If that letter is parked,
          replay or discard it first.
        </div>
      )}
    </Alert>
  );
}

function Attempts({ of: letter }: { of: Letter }) {
  const status = ({ result }: Attempt) =>
    result ? (result.ok ? "succeeded" : "failed") : "pending";
  return (
    <PagedTable
      rows={[...letter.history].reverse()}
      rowKey={({ attempt }) => attempt}
      empty="Weir has made no attempt."
      columns={[
        ["Attempt", ({ attempt }) => `No. ${attempt}`, "lead"],
        ["Result", (row) => <Status of={status(row)} />],
        ["Started", (row) => <Timestamp at={row.startedAt} />],
        ["By", ({ instance }) => <Name of={instance ?? "Weir"} />],
        ["Failure", ({ attempt }) => letter.attemptFailures[attempt], "prose"],
        ["Took", (row) => formatDuration(row.endedAt && row.endedAt - row.startedAt), "figure"],
      ]}
    />
  );
}

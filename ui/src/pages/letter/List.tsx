// The letters of one page, with check boxes to replay or discard several at once.

import { Checkbox } from "@mantine/core";
import { type ReactNode, useState } from "react";
import type { Letter } from "../../api/types";
import { OrderButton } from "../../orders/OrderButton";
import { Listing } from "../../parts/Listing";
import { Status } from "../../parts/Status";
import { Ago, Name, Target } from "../../parts/Text";
import { href } from "../../route";
import { count } from "../../words/figures";
import { failureLine } from "../../words/letters";
import { LetterActions } from "../Letter";

const keyOf = ({ service, id }: Letter): string => JSON.stringify([service, id]);

export function LetterList({ letters, empty }: { letters: Letter[]; empty: ReactNode }) {
  const [ticked, setTicked] = useState<string[]>([]);
  const open = letters.filter(({ state }) => state !== "settled");
  // A letter that has left the page is not ordered, as nobody can see that it is ticked.
  const chosen = open.filter((letter) => ticked.includes(keyOf(letter)));
  const toggle = (letter: Letter) =>
    setTicked(
      open.filter((one) => chosen.includes(one) !== (one === letter)).map((one) => keyOf(one)),
    );
  const lead = (letter: Letter) => (
    <div className="letter-choice">
      {letter.state !== "settled" && (
        <Checkbox
          size="xs"
          aria-label={`Select ${letter.id}`}
          checked={chosen.includes(letter)}
          onChange={() => toggle(letter)}
        />
      )}
      <Name of={letter.id} to={href("letters", letter.id, { service: letter.service })} />
    </div>
  );
  return (
    <>
      {open.length > 0 && (
        <div className="row letter-choices">
          <Checkbox
            size="xs"
            label="Select all on this page"
            checked={chosen.length === open.length}
            indeterminate={chosen.length > 0 && chosen.length < open.length}
            onChange={() => setTicked(chosen.length === open.length ? [] : open.map(keyOf))}
          />
          <ChosenActions chosen={chosen} />
        </div>
      )}
      <Listing
        rows={letters}
        rowKey={keyOf}
        empty={empty}
        columns={[
          ["Letter", lead, "lead"],
          ["State", (row) => <Status of={row.outcome ?? row.state} />],
          ["Service", ({ service }) => <Target of={{ service }} />],
          ["Last failure", (row) => <LastFailure of={row} />, "prose"],
          ["Attempts", (row) => count(row.attempts), "figure"],
          ["Came", (row) => <Ago at={row.receivedAt} />, "figure"],
          ["Actions", (row) => <LetterActions of={row} />, "actions"],
        ]}
      />
    </>
  );
}

/** An order is about one service, so each service of the chosen letters has its own buttons. */
function ChosenActions({ chosen }: { chosen: Letter[] }) {
  const services = [...new Set(chosen.map(({ service }) => service))];
  return services.map((service) => {
    const letters = chosen.filter((one) => one.service === service).map(({ id }) => id);
    const which = `${count(letters.length)} selected${services.length > 1 ? ` of ${service}` : ""}`;
    return (
      <div className="row" key={service}>
        <OrderButton order={{ command: "replay", service, letters }}>Replay {which}</OrderButton>
        <OrderButton order={{ command: "discard", service, letters }}>Discard {which}</OrderButton>
      </div>
    );
  });
}

function LastFailure({ of: letter }: { of: Letter }) {
  const { held, behind, discarded } = letter;
  const note = [
    held && `Held because ${held.reason}.`,
    behind && `Keeps its order behind ${behind}.`,
    discarded &&
      `Discarded by ${discarded.by ?? "an operator"}: ${discarded.reason ?? "no reason"}`,
  ].find(Boolean);
  return (
    <>
      {failureLine(letter)}
      {note && <div className="dim">{note}</div>}
    </>
  );
}

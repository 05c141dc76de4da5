// The panel with a dead letter's payload, which only an operator may see and edit.

import { Button } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { request } from "../../api/client";
import type { Letter, LetterPayload } from "../../api/types";
import { EmptyText } from "../../components/Empty";
import { Loaded } from "../../components/Loaded";
import { Fields, Panel } from "../../components/Page";
import { payloadParts } from "../../format/payload";
import { useCaller } from "../../shell/Session";
import { Edit } from "./Edit";

export function Payload({ of: letter }: { of: Letter }) {
  const isOperator = useCaller().role === "operator";
  return (
    <Panel title="Payload">
      {letter.state === "settled" && !letter.discarded?.replacedBy ? (
        <EmptyText>The payload of a settled letter is not kept.</EmptyText>
      ) : isOperator ? (
        <Content of={letter} />
      ) : (
        <EmptyText>Seeing a payload needs an operator's token.</EmptyText>
      )}
    </Panel>
  );
}

function Content({ of: { service, id, state, offset } }: { of: Letter }) {
  const params = { service, id };
  const [isEditing, setEditing] = useState(false);
  // A payload never changes and is costly to read from Kafka, so it is fetched once.
  // It is split into named parts, such as "Headers" and "Body".
  const query = useQuery({
    queryKey: ["letter/payload", params, offset],
    async queryFn() {
      const json = await (await request("letter/payload", params)).text();
      return { parts: payloadParts(json), text: (JSON.parse(json) as LetterPayload).text };
    },
    staleTime: "static",
    refetchInterval: ({ state }) => state.data === undefined && 5_000,
  });
  return (
    <Loaded query={query}>
      {({ parts, text }) =>
        isEditing && text != null ? (
          <Edit {...params} text={text} onCancel={() => setEditing(false)} />
        ) : (
          <>
            <Fields
              of={Object.fromEntries(
                parts.map(([name, part]) => [name, <pre key={name}>{part}</pre>]),
              )}
            />
            {text != null && state !== "settled" && (
              <Button variant="default" mt="sm" onClick={() => setEditing(true)}>
                Edit
              </Button>
            )}
          </>
        )
      }
    </Loaded>
  );
}

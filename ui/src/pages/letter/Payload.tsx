import { useQuery } from "@tanstack/react-query";
import { request } from "../../api/client";
import type { Letter } from "../../api/types";
import { Nothing } from "../../parts/Empty";
import { Loaded } from "../../parts/Loaded";
import { Facts, Panel } from "../../parts/Page";
import { useCaller } from "../../shell/Session";
import { payloadParts } from "../../words/payload";

export function Payload({ of: letter }: { of: Letter }) {
  const isOperator = useCaller().role === "operator";
  return (
    <Panel title="Payload">
      {letter.state === "settled" ? (
        <Nothing>The payload of a settled letter is not kept.</Nothing>
      ) : isOperator ? (
        <Content service={letter.service} id={letter.id} />
      ) : (
        <Nothing>Seeing a payload takes an operator's token.</Nothing>
      )}
    </Panel>
  );
}

function Content(params: { service: string; id: string }) {
  // It is read from Kafka and never changes, so once is enough.
  const query = useQuery({
    queryKey: ["letter/payload", params],
    queryFn: async () => payloadParts(await (await request("letter/payload", params)).text()),
    staleTime: "static",
    refetchInterval: ({ state }) => state.data === undefined && 5_000,
  });
  return (
    <Loaded query={query}>
      {(parts) => (
        <Facts
          of={Object.fromEntries(parts.map(([name, text]) => [name, <pre key={name}>{text}</pre>]))}
        />
      )}
    </Loaded>
  );
}

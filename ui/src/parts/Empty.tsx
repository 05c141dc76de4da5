// What stands in for a list with nothing in it.

import { Button } from "@mantine/core";
import { useClipboard } from "@mantine/hooks";
import type { ReactNode } from "react";
import { useCaller } from "../shell/Session";

export function Nothing({ children }: { children: ReactNode }) {
  return <p className="nothing dim">{children}</p>;
}

/** Says how to get the first one: by a command, or by lines for the config file. */
export function Start({ code, children }: { code: string; children: ReactNode }) {
  const clipboard = useClipboard();
  return (
    <div className="nothing stack">
      <span>{children}</span>
      <pre>{code}</pre>
      {/* Browsers have a clipboard only for HTTPS and loopback. */}
      {isSecureContext && (
        <Button variant="default" w="fit-content" onClick={() => clipboard.copy(code)}>
          {clipboard.copied ? "Copied" : "Copy"}
        </Button>
      )}
    </div>
  );
}

export function StartByPost(props: { route: string; event: object; children: ReactNode }) {
  const url = new URL(`api/v1/${props.route}`, location.href).href.replaceAll("'", "%27");
  const header = useCaller().tokens ? ' -H "Authorization: Bearer $WEIR_TOKEN"' : "";
  const code = `curl '${url}'${header} \\\n  -d '${JSON.stringify(props.event)}'`;
  return <Start code={code}>{props.children}</Start>;
}

// Placeholders for empty lists.

import { Button } from "@mantine/core";
import { useClipboard } from "@mantine/hooks";
import type { ReactNode } from "react";
import { useCaller } from "../shell/Session";

export function EmptyText({ children }: { children: ReactNode }) {
  return <p className="nothing dim">{children}</p>;
}

/** Shows the command, or the lines of the config file, that would create a list's first item. */
export function GettingStarted({ code, children }: { code: string; children: ReactNode }) {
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

export function GettingStartedWithCurl(props: {
  route: string;
  event: object;
  children: ReactNode;
}) {
  const url = new URL(`api/v1/${props.route}`, location.href).href.replaceAll("'", "%27");
  const header = useCaller().tokens ? ' -H "Authorization: Bearer $WEIR_TOKEN"' : "";
  const code = `curl '${url}'${header} \\\n  -d '${JSON.stringify(props.event)}'`;
  return <GettingStarted code={code}>{props.children}</GettingStarted>;
}

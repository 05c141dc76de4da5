// The button that downloads the listed dead letters as JSON Lines, and says what the file lacks.

import { Alert, Button, Modal } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type Params, request } from "../../api/client";
import { sentence } from "../../format/values";
import { useCaller } from "../../shell/Session";

type ExportPage = { lines: string; problems: string[]; next?: string | null };

const MAX_PROBLEMS = 20;

/** Saves the letters as a file, and returns what is missing from it. */
async function download(services: string[] | undefined, filter: Params): Promise<string[]> {
  // A browser can move blobs to disk, which it cannot do with strings.
  const parts: Blob[] = [];
  const problems: string[] = [];
  let more = 0;
  for (const service of services ?? [undefined]) {
    let cursor: ExportPage["next"];
    do {
      const params = { ...filter, service, cursor };
      const init = { signal: AbortSignal.timeout(30_000) };
      const page: ExportPage = await (await request("letters/export", params, init)).json();
      parts.push(new Blob([page.lines]));
      problems.push(...page.problems);
      more += problems.splice(MAX_PROBLEMS).length;
      cursor = page.next;
    } while (cursor);
  }
  const file = new Blob(parts, { type: "application/jsonl" });
  if (file.size === 0 && problems.length === 0) throw new Error("no letter matches");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = "letters.jsonl";
  link.click();
  URL.revokeObjectURL(link.href);
  return more > 0 ? [...problems, `there are ${more} more`] : problems;
}

export function Export({ services, filter }: { services?: string[]; filter: Params }) {
  const isOperator = useCaller().role === "operator";
  const run = useMutation({ mutationFn: () => download(services, filter) });
  const problems = run.error ? [run.error.message] : (run.data ?? []);
  if (!isOperator) return null;
  return (
    <>
      <Button variant="default" loading={run.isPending} onClick={() => run.mutate()}>
        Export
      </Button>
      <Modal
        opened={problems.length > 0}
        onClose={run.reset}
        title={run.error ? "Nothing was exported" : "The export is incomplete"}
        closeButtonProps={{ "aria-label": "Close" }}
      >
        <Alert color="red">
          {problems.map((problem) => (
            <div key={problem}>{sentence(problem)}</div>
          ))}
        </Alert>
      </Modal>
    </>
  );
}

// Who is looking. Nothing else is shown until Weir has said so.

import { Alert, Button, Checkbox, Loader, Paper, Stack, TextInput, Title } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { createContext, type ReactNode, use, useState } from "react";
import { Problem, read, token } from "../api/client";
import { CALLER, queries, useLastError } from "../api/queries";
import type { Caller } from "../api/types";
import { sentence } from "../words/figures";

const CallerContext = createContext<Caller>({ name: null, role: "viewer", tokens: true });
export const useCaller = (): Caller => use(CallerContext);

export function signOut(): void {
  token.drop();
  location.reload();
}

/** A refusal is an answer, so that the form stays while the question is asked again. */
async function identify(): Promise<{ caller?: Caller; refusal?: string }> {
  const hasToken = token.read() !== null;
  try {
    const caller = await read<Caller>("whoami");
    if (caller.role !== "service") return { caller };
    return { refusal: "That token is a service's, which may only publish events." };
  } catch (error) {
    if (!(error instanceof Problem && error.status === 401)) throw error;
    return hasToken ? { refusal: "Weir does not accept that token." } : {};
  }
}

export function Session({ children }: { children: ReactNode }) {
  const query = useQuery({
    queryKey: CALLER,
    queryFn: identify,
    refetchInterval: ({ state }) => (state.status === "error" ? 2_000 : 30_000),
  });
  const { data } = query;
  const error = useLastError(query);
  if (data?.caller) return <CallerContext value={data.caller}>{children}</CallerContext>;
  if (data) return <SignIn refusal={error ? sentence(error.message) : data.refusal} />;
  return (
    <main className="door">
      {error ? (
        <Alert color="red" title={sentence(error.message)}>
          The console keeps trying. An override can also go straight to Kafka.
        </Alert>
      ) : (
        <Loader aria-label="Loading" mx="auto" display="block" />
      )}
    </main>
  );
}

function SignIn({ refusal }: { refusal?: string }) {
  const [typed, setTyped] = useState("");
  const [remember, setRemember] = useState(false);
  const [fault, setFault] = useState<string>();
  const submit = () => {
    const secret = typed.trim().replace(/^bearer\s+/i, "");
    if (!/^[!-~]+$/.test(secret)) {
      return setFault("A token has no spaces, and only ASCII characters.");
    }
    setFault(undefined);
    token.keep(secret, remember);
    void queries.invalidateQueries({ queryKey: CALLER });
  };
  return (
    <main className="door">
      <Paper withBorder p="xl">
        <form
          onSubmit={(event) => {
            event.preventDefault();
            submit();
          }}
        >
          <Stack>
            <Title size="h3">Sign in to Weir</Title>
            <TextInput
              type="password"
              label="Token"
              description="A viewer's, to look; an operator's, to give orders too."
              autoComplete="current-password"
              autoFocus
              value={typed}
              onChange={(event) => setTyped(event.target.value)}
              error={fault ?? refusal}
            />
            <Checkbox
              label="Stay signed in on this device"
              checked={remember}
              onChange={(event) => setRemember(event.target.checked)}
            />
            <Button type="submit" size="sm" disabled={!typed.trim()}>
              Sign in
            </Button>
          </Stack>
        </form>
      </Paper>
    </main>
  );
}

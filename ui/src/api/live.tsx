// The stream of server-sent events, and how far what is on the screen can be trusted.

import { useDocumentVisibility } from "@mantine/hooks";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { createContext, type ReactNode, use, useEffect, useState } from "react";
import { type Heard, staleness } from "../words/staleness";
import { request } from "./client";
import { noteRefusal, queries } from "./queries";
import type { Millis, Overview } from "./types";

/** Weir sends something every second. A connection that is silent for this long is dead. */
const DEAD_MS = 8_000;

export interface Live {
  overview?: Overview;
  /** By Weir's clock, since the browser's may be wrong. */
  now: Millis;
  /** Why what is shown may be out of date. */
  stale?: string;
}

const LiveContext = createContext<Live>({ now: Date.now() });
export const useLive = (): Live => use(LiveContext);

async function listen(stop: AbortSignal, hear: (news: Partial<Heard>) => void): Promise<void> {
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  let watchdog = setTimeout(hangUp, DEAD_MS);
  let hasDecisions = true;
  stop.addEventListener("abort", hangUp);
  try {
    const response = await request("stream", {}, { signal: connection.signal });
    const text = response.body?.pipeThrough(new TextDecoderStream());
    const events = text?.pipeThrough(new EventSourceParserStream()).getReader();
    for (let next = await events?.read(); next?.value; next = await events?.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(hangUp, DEAD_MS);
      const { event, data } = next.value;
      if (event === "decision" || event === "missed") hasDecisions = true;
      if (event === "problem") hear({ problem: JSON.parse(data).detail });
      if (event === "overview") {
        hear({ overview: JSON.parse(data), at: Date.now(), problem: undefined });
      }
      // On these cues only, so that a burst of decisions costs one request a second.
      if (hasDecisions && (event === "overview" || event === "problem")) {
        hasDecisions = false;
        void queries.invalidateQueries({ queryKey: ["decisions"] }, { cancelRefetch: false });
      }
    }
    hear({ problem: "Weir ended the connection" });
  } catch (error) {
    noteRefusal(error);
    const isRefusal = error instanceof Error && "status" in error;
    if (!stop.aborted) hear({ problem: isRefusal ? error.message : "Weir does not answer" });
  } finally {
    clearTimeout(watchdog);
    stop.removeEventListener("abort", hangUp);
    hangUp();
  }
}

export function LiveProvider({ children }: { children: ReactNode }) {
  const [heard, setHeard] = useState<Heard>({ at: Date.now() });
  const [, setTick] = useState(0);
  // A browser allows six connections to a host, so hidden tabs give theirs up.
  const isVisible = useDocumentVisibility() === "visible";

  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    const clock = setInterval(() => setTick((tick) => tick + 1), 1_000);
    void (async () => {
      while (!stop.signal.aborted) {
        await listen(stop.signal, (news) => setHeard((before) => ({ ...before, ...news })));
        await new Promise((resolve) => setTimeout(resolve, 1_000));
      }
    })();
    return () => {
      stop.abort();
      clearInterval(clock);
    };
  }, [isVisible]);

  const { overview, at } = heard;
  const silence = Date.now() - at;
  const live = { overview, now: (overview?.now ?? at) + silence, stale: staleness(heard, silence) };
  return <LiveContext value={live}>{children}</LiveContext>;
}

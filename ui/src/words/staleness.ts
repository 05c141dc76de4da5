// Whether the screen is out of date, and why.

import type { Millis, Overview } from "../api/types";
import { sentence, span } from "./figures";

const LATE_MS = 5_000;

export interface Heard {
  overview?: Overview;
  /** When that came, by the browser's clock; or when the console started to wait for it. */
  at: Millis;
  /** What has come since in its place. */
  problem?: string;
}

export function staleness({ overview, problem }: Heard, silence: Millis): string | undefined {
  if (problem === undefined && silence < LATE_MS) {
    return overview?.stale ? sentence(overview.staleReason ?? "Weir is behind") : undefined;
  }
  const cause = sentence(problem ?? "Weir does not answer");
  if (!overview) return cause;
  const seconds = Math.max(1, Math.round((silence + overview.now - overview.at) / 1_000));
  return `${cause} What you see is ${span(seconds * 1_000)} old.`;
}

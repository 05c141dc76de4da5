// Why letters are parked, how they failed, and which of them a filter selects.

import type { Failure, LetterFilter } from "../api/types";
import { failure } from "./figures";

export const CAUSES: Record<string, string> = {
  exhausted: "its retries are used up",
  deadline: "its deadline has passed",
  unrepeatable: "a call with no idempotency key may have taken effect",
  policy: "its policy says to park it",
  adopted: "it is adopted, and no policy says to retry it",
  "no-caller": "no retry would mend it, and a record has no caller to return it to",
  "unknown-policy": "it names a policy that is not configured",
  refused: "Weir cannot make the attempt",
  "too-large": "it is too large to carry, and can only be discarded",
  "too-many-targets": "letters are waiting for too many different targets",
};

/** A failure in one line. An error with more lines ends in an ellipsis. */
export function failureLine(of: Failure): string {
  return failure({ ...of, error: of.error?.trim().replace(/\s*\n.*$/s, " …") });
}

function answered(status: number | string): string {
  return String(status).toLowerCase() === "none" ? "got no answer" : `got HTTP ${status}`;
}

export function selection({ state, target, status, id, row, error }: LetterFilter): string {
  const parts = [
    state && `are ${state}`,
    row && "belong to the chosen row of errors",
    id && `have the id or correlation id “${id}”`,
    target && `went to ${target}`,
    status && answered(status),
    error && `have “${error}” in their error`,
  ].filter(Boolean);
  return parts.length > 0 ? `Those that ${parts.join(" and ")}.` : "All, whatever their error.";
}

/** The services that a typed name means: the one of that name, or else all that contain it. */
export function servicesMatching(typed: string, known: string[]): string[] {
  if (known.includes(typed)) return [typed];
  return known.filter((name) => name.toLowerCase().includes(typed.toLowerCase())).sort();
}

// Why letters are parked or held, and which of them a filter selects.

import type { LetterFilter, LetterGroup } from "../api/types";

export const CAUSES: Record<string, string> = {
  exhausted: "its retries are used up",
  deadline: "its deadline has passed",
  unrepeatable: "a call with no idempotency key got no answer, and may have taken effect",
  policy: "its policy says to park it",
  adopted: "it is adopted, and no policy says to retry it",
  "unknown-policy": "it names a policy that is not configured",
  refused: "Weir cannot make the attempt",
  "too-large": "it is too large to carry, and can only be discarded",
  "too-many-targets": "letters are waiting for too many different targets",
};

export const HOLDS: Record<string, string> = {
  paused: "the service or its queue is paused",
  "target-down": "the target is down",
  breaker: "the target's last attempts all failed",
  "no-instance": "no instance is live",
  "no-redis": "Redis is away",
  unknown: "Weir has just started, or is behind",
};

/** The narrowest filter that takes in the group. None can ask for a field to be absent. */
export function filterOf({ target, status, exception, error }: LetterGroup): LetterFilter {
  return {
    target: target ?? undefined,
    status: status ?? undefined,
    error: error || exception || undefined,
  };
}

export function selection({ state, target, status, error }: LetterFilter): string {
  const parts = [
    state && `are ${state}`,
    target && `went to ${target}`,
    status && `got HTTP ${status}`,
    error && `have “${error}” in their error`,
  ].filter(Boolean);
  return parts.length > 0 ? `Those that ${parts.join(" and ")}.` : "All, whatever their error.";
}

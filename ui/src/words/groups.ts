// A consumer group's id and lag, in words.

import { count } from "./figures";

interface Measured {
  lag: number | null;
  upperBound?: boolean;
}

export function lagOf({ lag, upperBound }: Measured): string {
  return upperBound ? `≤ ${count(lag)}` : count(lag);
}

/** An id whose spaces or control characters would not show is quoted, so that it looks like no other. */
export function groupId(id: string): string {
  return /^\s|\s$|\s\s|\p{Cc}/u.test(id) ? JSON.stringify(id).replaceAll(" ", "\u00a0") : id;
}

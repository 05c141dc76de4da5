import { createContext } from "react";
import type { Override } from "../api/types";

/** An order that the operator has yet to confirm. */
export interface Proposal {
  order: Override;
  /** How many letters the operator takes it to be about. */
  expected?: number;
  /** What the operator should know first. */
  caution?: string;
}

export type Sent = Override & { id: string };

export const Propose = createContext<(proposal: Proposal) => void>(() => {});

/** `crypto.randomUUID` is missing over plain HTTP. */
export function newId(): string {
  const words = crypto.getRandomValues(new Uint32Array(2));
  return `console-${Array.from(words, (word) => word.toString(36)).join("")}`;
}

// How an alarm stands with its receivers.

import type { Alarm } from "../api/types";

type Delivery = Alarm["receivers"][number];

export const SKIP_CAUSES: Record<string, string> = {
  down: "it was down",
  silent: "it was not answering other alarms",
  busy: "its concurrency was used up",
  "no-queue": "Redis was away, or Weir had just started",
  "not-reached": "the deadline passed before its turn",
  "already-delivered": "it had the alarm before the escalation",
};

const PHRASES = {
  dispatched: "delivered to",
  pending: "trying",
  unknown: "no result from",
  failed: "failed at",
};

export function result({ deliveredAt, open, unreported, failure }: Delivery): keyof typeof PHRASES {
  if (deliveredAt) return "dispatched";
  if (open) return "pending";
  return unreported || !failure ? "unknown" : "failed";
}

export function delivery({ receivers, skipped, escalated, escalationReason }: Alarm): string {
  const steps = [
    ...skipped.map(({ receiver }) => `skipped ${receiver}`),
    ...receivers.map((one) => `${PHRASES[result(one)]} ${one.receiver}`),
  ];
  const why = escalationReason ? `; escalated, as ${escalationReason}` : "; it was escalated";
  return (steps.join(", ") || "no receiver has been tried") + (escalated ? why : "");
}

// Fills the "Wanted" and "Applied" columns of a service's queues: what Weir demands of each queue,
// and what the instances report.

import type { Queue, Service } from "../api/types";
import { counted } from "./values";

export function wanted({ paused, wantedConsumers, throttle }: Queue): string {
  if (paused) return "paused";
  const total = wantedConsumers == null ? "running" : counted(wantedConsumers, "consumer");
  return throttle ? `${total}, at most ${throttle.rate}/s` : total;
}

/**
 * Says what the live instances report of a queue, and whether that differs from what Weir wants.
 */
export function applied(
  { instances }: Pick<Service, "instances">,
  queue: Queue,
): { text: string; differs: boolean } {
  const live = instances.filter(({ alive }) => alive);
  const reports = live.flatMap(({ queues }) => queues.filter(({ name }) => name === queue.name));
  if (live.length === 0) return { text: "no live instance", differs: true };
  if (reports.length === 0) return { text: "not reported", differs: queue.paused };
  const paused = reports.filter((report) => report.paused).length;
  // `control` says whether an instance has applied Weir's last command.
  const unconfirmed = live.filter(({ control }) => control != null && control !== "applied").length;
  if (paused === reports.length && unconfirmed > 0)
    return { text: `${counted(unconfirmed, "instance")} yet to confirm`, differs: true };
  if (paused === reports.length && queue.unapplied) return { text: "not in effect", differs: true };
  if (paused === reports.length) return { text: "paused", differs: !queue.paused };
  if (paused > 0) return { text: `paused on ${paused} of ${reports.length}`, differs: true };
  const lacking = live.filter(
    ({ capabilities, queues }) =>
      !capabilities?.includes("throttle") && queues.some(({ name }) => name === queue.name),
  ).length;
  if (queue.throttle && lacking > 0)
    return { text: `${counted(lacking, "instance")} cannot throttle`, differs: true };
  const { consumers, wantedConsumers } = queue;
  return {
    text: consumers == null ? "running" : `${counted(consumers, "consumer")} running`,
    differs:
      queue.paused ||
      Boolean(queue.unapplied) ||
      (wantedConsumers != null && wantedConsumers !== consumers),
  };
}

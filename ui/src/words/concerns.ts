// What an overview comes to: the few lines to read first.

import type { Overview, Severity } from "../api/types";
import { href } from "../route";
import { counted } from "./figures";

export interface Concern {
  severity: Severity;
  text: string;
  to: string;
}

const NAMED = 3;

export function someOf(names: string[], total: number = names.length): string {
  const shown = names.slice(0, NAMED);
  return shown.join(", ") + (total > shown.length ? ` and ${total - shown.length} more` : "");
}

const are = (total: number): string => (total === 1 ? "is" : "are");

/** The worst first. */
export function concerns(overview: Overview): Concern[] {
  const { counts, services, dependencies, letters, alarms, idleRules } = overview;
  const all: Concern[] = [];
  const add = (total: number, severity: Severity, text: string, to: string) => {
    if (total > 0) all.push({ severity, text, to });
  };
  const ofServices = (severity: Severity, state: string) => {
    const total = counts[severity];
    const names = services.filter((one) => one.severity === severity).map((one) => one.name);
    const to = total === 1 && names[0] ? href("services", names[0]) : "#/?show=attention";
    const which = names.length > 0 ? `: ${someOf(names, total)}` : "";
    add(total, severity, `${counted(total, "service")} ${state}${which}`, to);
  };
  const ofDependencies = (severity: Severity, status: string) => {
    const names = dependencies.filter((one) => one.status === status).map((one) => one.name);
    const text = `${someOf(names)} ${are(names.length)} ${status}`;
    add(names.length, severity, text, "#/?show=attention");
  };

  const escalated = alarms?.escalated ?? 0;
  const undelivered = `${counted(escalated, "alarm")} ${are(escalated)} escalated and undelivered`;
  add(escalated, "critical", undelivered, "#/alarms?state=escalated");
  ofDependencies("critical", "down");
  ofServices("critical", `${are(counts.critical)} critical`);
  const full = "The store of dead letters is full, so new ones wait in Kafka";
  add(Number(letters?.full ?? false), "critical", full, "#/letters");
  ofDependencies("warning", "overloaded");
  ofServices("warning", counts.warning === 1 ? "needs attention" : "need attention");
  const failing = alarms?.failingReceivers ?? [];
  add(failing.length, "warning", `Alarms do not get through to ${someOf(failing)}`, "#/alarms");
  const parked = letters?.parked ?? 0;
  const kept = `${counted(parked, "dead letter")} ${are(parked)} parked`;
  add(parked, "warning", kept, "#/letters?state=parked");
  add(Number(!alarms), "warning", "Nothing is known of alarms", "#/alarms");
  add(Number(!letters), "warning", "Nothing is known of dead letters", "#/letters");
  const frozen = "Automation is frozen for the whole fleet";
  add(Number(overview.frozen), "warning", frozen, "#/overrides");
  const paused = `${counted(counts.paused, "service")} ${are(counts.paused)} paused`;
  add(counts.paused, "notice", `${paused}, wholly or in part`, "#/?show=paused");
  const idle = `Rules for a service that is not known: ${someOf(idleRules)}`;
  add(idleRules.length, "notice", idle, "#/rules");
  return all;
}

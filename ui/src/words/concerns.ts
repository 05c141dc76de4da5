// What an overview comes to: the few lines to read first.

import type { Overview, ServiceRow, Severity } from "../api/types";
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

/** What is wrong with a service, and how much more the overview leaves out. */
export function phrases({ why, moreWhy }: Pick<ServiceRow, "why" | "moreWhy">): string[] {
  return moreWhy ? [...why, `and ${moreWhy} more`] : why;
}

const are = (total: number): string => (total === 1 ? "is" : "are");

/** The worst first. */
export function concerns(overview: Overview): Concern[] {
  const { counts, services, groups, dependencies, letters, alarms, idleRules } = overview;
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

  const ofGroups = (severity: Severity) => {
    for (const one of groups.slice(0, NAMED).filter((one) => one.severity === severity)) {
      add(
        1,
        severity,
        `Group ${one.group} is ${one.status}: ${one.why}`,
        href("groups", one.group),
      );
    }
    const more = overview.groupsTotal - NAMED;
    if (groups[NAMED]?.severity !== severity) return;
    add(more, severity, `${counted(more, "more group")} ${are(more)} in trouble`, "#/groups");
  };

  const escalated = alarms?.escalated ?? 0;
  const undelivered = `${counted(escalated, "alarm")} ${are(escalated)} escalated and undelivered`;
  add(escalated, "critical", undelivered, "#/alarms?state=escalated-undelivered");
  ofDependencies("critical", "down");
  ofServices("critical", `${are(counts.critical)} critical`);
  ofGroups("critical");
  const full = "The store of dead letters is full, so new ones wait in Kafka";
  add(Number(letters?.full ?? false), "critical", full, "#/letters");
  ofDependencies("warning", "overloaded");
  ofServices("warning", counts.warning === 1 ? "needs attention" : "need attention");
  ofGroups("warning");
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
  const orZero = overview.pauses.some(({ scaledToZero }) => scaledToZero) ? " or scaled to 0" : "";
  add(counts.paused, "notice", `${paused}${orZero}, wholly or in part`, "#/?show=paused");
  const idle = `Rules for a service that is not known: ${someOf(idleRules, overview.idleRulesTotal)}`;
  add(idleRules.length, "notice", idle, "#/rules");
  return all;
}

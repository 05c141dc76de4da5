// Overrides and their sources in words, and which override undoes which.

import type { Command, Decision, Override, Service, Standing } from "../api/types";
import { counted } from "./figures";

export const VERBS: Record<Command, string> = {
  pause: "Pause",
  resume: "Resume",
  scale: "Scale",
  clear: "Clear",
  forget: "Forget",
  "disable-rule": "Switch off",
  "enable-rule": "Switch on",
  freeze: "Freeze",
  unfreeze: "Unfreeze",
  replay: "Replay",
  discard: "Discard",
};

export const verb = (order: Override): string =>
  order.force ? "Force resume" : order.overrideId ? "Undo" : VERBS[order.command];

export const isForLetters = ({ command }: Override): boolean =>
  command === "replay" || command === "discard";

function target(order: Override): string {
  const { service, queue, rule, letters } = order;
  if (rule) return `rule ${rule}`;
  if (letters?.length === 1) return `letter ${letters[0]} of ${service}`;
  if (isForLetters(order)) return `letters of ${service}`;
  const place = queue ? `${service} / ${queue}` : (service ?? "the whole fleet");
  if (order.overrideId) return `one override of ${place}`;
  return order.command === "clear" ? `the overrides of ${place}` : place;
}

export const title = (order: Override): string => `${verb(order)} ${target(order)}`;

/** What an order will do, for whoever is about to give it. */
export function effect(order: Override): string {
  const { command, queue, consumers } = order;
  const it = queue ? "this queue" : "every queue of the service";
  switch (command) {
    case "pause":
      return `Stops ${it} once its handlers finish. Records wait in Kafka.`;
    case "resume":
      if (order.force) return `Runs ${it}, even while a rule wants it paused.`;
      return order.pauseId
        ? "Ends this one pause. Any other still stands."
        : `Ends the manual pauses of ${it}. A rule that pauses it still does.`;
    case "scale":
      return consumers === 0
        ? `Leaves ${it} without any consumer, so nothing is processed.`
        : `Sets the total of consumers for ${it}, over rules and the autoscaler. It lifts no pause.`;
    case "clear":
      if (order.overrideId) return "Ends this one override. Any other still stands.";
      return `Drops every override of ${queue ? it : "the service"}. Rules and the autoscaler decide again.`;
    case "forget":
      return "Removes the service from Weir, with its overrides. It is back with its next heartbeat.";
    case "disable-rule":
      return "The rule stops acting, and what it has paused or scaled is released.";
    case "enable-rule":
      return "The rule acts again, as soon as its condition calls for it.";
    case "freeze":
      return "Rules and autoscalers stay where they stand: what they paused stays paused. Overrides still act.";
    case "unfreeze":
      return "Rules and autoscalers act again.";
    case "replay":
      return "Gives the letters a new round of attempts, starting now.";
    case "discard":
      return "Gives the letters up and deletes their payloads. This cannot be undone.";
  }
}

export const takesTime = ({ command, force }: Override): boolean =>
  force === true || ["pause", "scale", "disable-rule", "freeze"].includes(command);

export function describe(order: Override): string {
  if (order.force) return "forced to run";
  if (order.command === "scale") return `scaled to ${counted(order.consumers ?? 0, "consumer")}`;
  const states: Partial<Record<Command, string>> = {
    pause: "paused",
    freeze: "frozen",
    "disable-rule": "switched off",
  };
  return states[order.command] ?? order.command;
}

/** The order that ends this one override and no other. */
export function undo({ id, override }: Pick<Standing, "id" | "override">): Override {
  const { command, service, queue, rule } = override;
  if (command === "disable-rule") return { command: "enable-rule", rule };
  if (command === "freeze") return { command: "unfreeze", service };
  if (command === "pause") return { command: "resume", service, queue, pauseId: id };
  return { command: "clear", service, queue, overrideId: id };
}

/** The standing overrides that an order would end. They may be a colleague's. */
export function ended(order: Override, service: Pick<Service, "overrides">): Standing[] {
  return service.overrides.filter(({ id, override: other }) => {
    if (order.overrideId) return id === order.overrideId;
    if (order.queue !== undefined && other.queue !== order.queue) return false;
    if (order.command === "resume") {
      return other.command === "pause" && (!order.pauseId || id === order.pauseId);
    }
    if (order.command === "scale") return other.command === "scale";
    return order.command === "clear" || order.command === "forget";
  });
}

export const ruleOf = (source: string): string | undefined => /^rule:(.*)$/s.exec(source)?.[1];

export function who(source: string, by?: string): string {
  const names: Record<string, string> = { autoscale: "the autoscaler", default: "Weir" };
  const rule = ruleOf(source);
  if (rule) return `rule ${rule}`;
  return source === "override" ? (by ?? "an operator") : (names[source] ?? source);
}

/** A confirmation carries the source of what it confirms, and is Weir's own word. */
export function decider({ command, source, by }: Decision): string {
  return command === "applied" || command === "overdue" ? "Weir" : who(source, by);
}

export function isScaledBack({ command, changed, queue, consumers }: Decision): boolean {
  return command === "scale" && changed && queue !== undefined && consumers === undefined;
}

export function markOf(decision: Decision): string {
  const { command, consumers } = decision;
  if (isScaledBack(decision)) return "scale back";
  return command === "scale" && consumers !== undefined ? `scale to ${consumers}` : command;
}

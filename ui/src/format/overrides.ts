// Labels and explanations for overrides that are yet to be sent, and how to undo each.

import type { ActiveOverride, Command, Override, Service } from "../api/types";

export const VERBS: Record<Command, string> = {
  pause: "Pause",
  resume: "Resume",
  scale: "Scale",
  throttle: "Throttle",
  clear: "Clear",
  forget: "Forget",
  "disable-rule": "Switch off",
  "enable-rule": "Switch on",
  "confirm-rule": "Confirm",
  freeze: "Freeze",
  unfreeze: "Unfreeze",
  replay: "Replay",
  discard: "Discard",
  skip: "Skip",
  seek: "Seek",
};

export const verb = (override: Override): string =>
  override.force ? "Force resume" : override.overrideId ? "Undo" : VERBS[override.command];

export const isForLetters = ({ command }: Override): boolean =>
  command === "replay" || command === "discard";

/** Returns whether the override moves a consumer group's commits. */
export const isMove = ({ command }: Override): boolean => command === "skip" || command === "seek";

function target(override: Override): string {
  const { command, service, queue, rule, letters, group, topic, partition, offset } = override;
  if (command === "skip") return `offset ${offset} of ${topic} / ${partition}`;
  if (group) return command === "clear" ? `the skip or seek of group ${group}` : `group ${group}`;
  if (rule) return service ? `rule ${rule} on ${service}` : `rule ${rule}`;
  if (letters?.length === 1) return `letter ${letters[0]} of ${service}`;
  if (isForLetters(override)) return `letters of ${service}`;
  const place = queue ? `${service} / ${queue}` : (service ?? "the whole fleet");
  if (override.overrideId) return `one override of ${place}`;
  return override.command === "clear" ? `the overrides of ${place}` : place;
}

export const title = (override: Override): string => `${verb(override)} ${target(override)}`;

/** Explains what an override will do, for the operator who is about to send it. */
export function explanation(override: Override): string {
  const { command, service, queue, consumers } = override;
  const it = queue ? "this queue" : "every queue of the service";
  switch (command) {
    case "pause":
      return `Stops ${it} once its handlers finish. Records wait in Kafka.`;
    case "resume":
      if (override.force) return `Runs ${it}, even while a rule or a schedule wants it paused.`;
      return override.pauseId
        ? "Ends this one pause. Any other stays active."
        : `Ends the manual pauses of ${it}. A rule that pauses it still does.`;
    case "scale":
      return consumers === 0
        ? `Leaves ${it} without any consumer, so nothing is processed.`
        : `Sets the total of consumers for ${it}, over rules and the autoscaler. It lifts no pause.`;
    case "throttle":
      return `Limits the records a second of ${it}, over rules, schedules and budgets. Consumers keep their partitions.`;
    case "skip":
      return "Keeps the record as a parked letter, and moves the group past it. The group's consumers stop for a moment.";
    case "seek":
      return "Stops the group's consumers for a moment, moves its commits, and lets them go on from there.";
    case "clear":
      if (override.group) return "Calls it off. Nothing is moved, and the consumers return.";
      if (override.overrideId) return "Ends this one override. Any other stays active.";
      return `Drops every override of ${queue ? it : "the service"}. Rules and the autoscaler decide again.`;
    case "forget":
      return "Removes the service from Weir, with its overrides. It is back with its next heartbeat.";
    case "disable-rule":
      return `The rule stops acting on ${service ? "this service" : "every service that it selects"}, and what it has paused or scaled there is released.`;
    case "enable-rule":
      return "The rule acts again, as soon as its condition calls for it.";
    case "confirm-rule":
      return "The rule pauses every service for which its condition is true, which is a large share of the fleet.";
    case "freeze":
      return "Rules and autoscalers keep their current state: what they paused stays paused. Overrides still act.";
    case "unfreeze":
      return "Rules and autoscalers act again.";
    case "replay":
      return "Gives the letters a new round of attempts, starting now.";
    case "discard":
      return "Gives the letters up and deletes their payloads. This cannot be undone.";
  }
}

export const acceptsTtl = ({ command, force }: Override): boolean =>
  force === true || ["pause", "scale", "throttle", "disable-rule", "freeze"].includes(command);

/** Returns the command that ends this override and no other. */
export function undo({ id, override }: Pick<ActiveOverride, "id" | "override">): Override {
  const { command, service, queue, rule } = override;
  if (command === "disable-rule") return { command: "enable-rule", rule, service };
  if (command === "freeze") return { command: "unfreeze", service };
  if (command === "pause") return { command: "resume", service, queue, pauseId: id };
  return { command: "clear", service, queue, overrideId: id };
}

/** Returns the active overrides that a new one would end, which may be a colleague's. */
export function endedBy(override: Override, service: Pick<Service, "overrides">): ActiveOverride[] {
  return service.overrides.filter(({ id, override: other }) => {
    if (override.overrideId) return id === override.overrideId;
    if (override.queue != null && other.queue !== override.queue) return false;
    if (override.command === "resume") {
      return other.command === "pause" && (!override.pauseId || id === override.pauseId);
    }
    if (["scale", "throttle"].includes(override.command)) return other.command === override.command;
    return override.command === "clear" || override.command === "forget";
  });
}

/** Returns the name in a decision's source `rule:NAME` or `schedule:NAME`, or else undefined. */
export const ruleOf = (source: string): string | undefined =>
  /^(?:rule|schedule):(.*)$/s.exec(source)?.[1];

// Inline components for names, times and the values that rules read.

import { useLive } from "../api/live";
import type { Millis, Signals } from "../api/types";
import { dateTime, relative } from "../format/values";
import { href } from "../route";

/** Shows a user-supplied name. It wraps, and cannot change the direction of the text around it. */
export function Name({ of, to }: { of: string; to?: string }) {
  return <bdi className="name">{to ? <a href={to}>{of}</a> : of}</bdi>;
}

interface Targeted {
  service?: string | null;
  queue?: string | null;
  group?: string | null;
  rule?: string | null;
}

/** Links to what an override or a decision applies to: a service, a queue or a rule. */
export function Target({ of: { service, queue, group, rule } }: { of: Targeted }) {
  if (group && !service) return <Name of={`group ${group}`} to={href("groups", group)} />;
  if (rule && !service) {
    return <Name of={`rule ${rule}`} to={href("rules", undefined, { q: rule })} />;
  }
  if (!service) return <Name of="the whole fleet" />;
  const name = queue ? `${service} / ${queue}` : service;
  return <Name of={name} to={href("services", service, { queue })} />;
}

export function RelativeTime({ at }: { at?: Millis | null }) {
  // This is the time by Weir's clock, since the browser's may be wrong.
  const { now } = useLive();
  if (at == null) return "–";
  return <time title={dateTime(at)}>{relative(at, now)}</time>;
}

export function Timestamp({ at }: { at: Millis }) {
  return <time title={new Date(at).toISOString()}>{dateTime(at)}</time>;
}

/** Shows the value of each signal, which is an input of a rule's condition. */
export function SignalValues({ of }: { of: Signals }) {
  return Object.entries(of).map(([path, value]) => (
    <code className="signal" key={path}>
      {path}: {value === null ? "no data" : JSON.stringify(value)}
    </code>
  ));
}

// Small pieces of text that many pages have.

import { useLive } from "../api/live";
import type { Millis, Signals } from "../api/types";
import { href } from "../route";
import { moment, relative } from "../words/figures";

/** Somebody's name for something. It wraps when long, and cannot turn the text around it. */
export function Name({ of, to }: { of: string; to?: string }) {
  return <bdi className="name">{to ? <a href={to}>{of}</a> : of}</bdi>;
}

interface Targeted {
  service?: string;
  queue?: string | null;
  rule?: string;
}

export function Target({ of: { service, queue, rule } }: { of: Targeted }) {
  if (rule && !service) {
    return <Name of={`rule ${rule}`} to={href("rules", undefined, { q: rule })} />;
  }
  if (!service) return <Name of="the whole fleet" />;
  const name = queue ? `${service} / ${queue}` : service;
  return <Name of={name} to={href("services", service, { queue })} />;
}

export function Ago({ at }: { at?: Millis | null }) {
  const { now } = useLive();
  if (at == null) return "–";
  return <time title={moment(at)}>{relative(at, now)}</time>;
}

export function Moment({ at }: { at: Millis }) {
  return <time title={new Date(at).toISOString()}>{moment(at)}</time>;
}

/** What a rule read. */
export function SignalValues({ of }: { of: Signals }) {
  return Object.entries(of).map(([path, value]) => (
    <code className="signal" key={path}>
      {path}: {value === null ? "no data" : JSON.stringify(value)}
    </code>
  ));
}

// The bodies of Weir's API, as far as the console reads them. docs/reference/api.md describes each field.

export type Millis = number;
export type Severity = "critical" | "warning" | "notice" | "ok";
export type Signals = Record<string, unknown>;

export interface Caller {
  name: string | null;
  role: "viewer" | "operator" | "service";
  tokens: boolean;
}

export type Command =
  | "pause"
  | "resume"
  | "scale"
  | "clear"
  | "forget"
  | "disable-rule"
  | "enable-rule"
  | "freeze"
  | "unfreeze"
  | "replay"
  | "discard";

export interface LetterFilter {
  state?: string;
  target?: string;
  status?: number | string;
  id?: string;
  row?: string;
  error?: string;
}

export interface Override {
  command: Command;
  service?: string;
  queue?: string;
  rule?: string;
  pauseId?: string;
  overrideId?: string;
  consumers?: number;
  force?: boolean;
  letters?: string[];
  filter?: LetterFilter;
  all?: boolean;
  rate?: number;
  dryRun?: boolean;
  selection?: string;
  ttl?: string;
  reason?: string;
  by?: string;
  id?: string;
}

export interface Standing {
  /** Names this one override, also if it was sent without an id. */
  id: string;
  override: Override;
  at: Millis;
  expiresAt: Millis | null;
}

export interface Decision {
  position: string;
  service?: string;
  queue?: string;
  rule?: string;
  command: string;
  source: string;
  reason: string;
  changed: boolean;
  dryRun?: boolean;
  selection?: string;
  signals: Signals;
  consumers?: number;
  previousConsumers?: number;
  instances?: string[];
  expiresAt?: Millis;
  by?: string;
  at: Millis;
}

export interface Rejected {
  position: string;
  topic: string;
  partition: number;
  offset: number;
  count?: number;
  error: string;
  value: string;
  at: Millis;
}

export interface Paged {
  next: string | null;
  complete?: boolean;
}

export interface Followed {
  state:
    | "unanswered"
    | "pending"
    | "overdue"
    | "applied"
    | "done"
    | "no-instances"
    | "superseded"
    | "rejected";
  final: boolean;
  detail: string;
  answer: Decision | null;
  instances: { live: number; applied: number; waiting: string[] } | null;
}

export interface ServiceRow {
  name: string;
  description: string | null;
  status: string;
  severity: Severity;
  why: string[];
  /** How many further phrases `why` leaves out. */
  moreWhy?: number;
  paused: boolean;
  pausedQueues: number;
  instances: number;
  liveInstances: number;
  consumers: number | null;
  lag: number | null;
  ageMs: number | null;
}

export interface Dependency {
  name: string;
  status: string;
  latencyMs: number | null;
  detail: string | null;
  services: number;
}

export interface Pause {
  service: string;
  queue: string | null;
  source: string;
  reason: string | null;
  scaledToZero: boolean;
}

/** A watched group that is in trouble and belongs to no service. */
export interface GroupConcern {
  group: string;
  status: string;
  severity: Severity;
  why: string;
}

export interface Overview {
  now: Millis;
  at: Millis;
  stale: boolean;
  staleReason: string | null;
  counts: Record<Severity, number> & {
    services: number;
    paused: number;
    instances: number;
    liveInstances: number;
    lag: number | null;
    firingRules: number;
  };
  total: number;
  services: ServiceRow[];
  groups: GroupConcern[];
  groupsTotal: number;
  dependencies: Dependency[];
  dependenciesTotal?: number;
  pauses: Pause[];
  pausesTotal: number;
  overrides: Standing[];
  overridesTotal: number;
  frozen: boolean;
  idleRules: string[];
  idleRulesTotal?: number;
  letters: { full: boolean; waiting: number; parked: number } | null;
  alarms: { waiting: number; escalated: number; failingReceivers: string[] } | null;
}

export interface Instance {
  instance: string;
  status: string;
  alive: boolean;
  ready: boolean;
  reason: string;
  lastSeen: Millis | null;
  version: string | null;
  url: string | null;
  probe: { status: string; detail: string | null } | null;
  generation: number | null;
  control: string | null;
  /** Why it does not count as having applied the last command, as a clause. */
  unapplied: string | null;
  problem: string | null;
  uncontrolled: { name: string; kind?: string; group?: string }[];
  queues: { name: string; paused?: boolean | null; consumers?: number | null }[];
  gauges: Record<string, number>;
}

export interface Queue {
  name: string;
  group: string | null;
  topics: string[];
  status: string;
  paused: boolean;
  consumers: number | null;
  wantedConsumers: number | null;
  unapplied: string | null;
  source: string;
  reason: string | null;
  expiresAt: Millis | null;
  lag: number | null;
  ageMs: number | null;
  drainMs: number | null;
  backlog: number | null;
  autoscale: { min: number; max: number; dryRun: boolean; reason: string } | null;
}

export interface Rule {
  name: string;
  state: string;
  since: Millis | null;
  when: string | null;
  dryRun: boolean;
  signals: Signals;
  /** The override that has switched it off or frozen it. */
  heldBy: Standing | null;
}

export interface FleetRule extends Rule {
  service: string;
  queue: string | null;
  action: string | null;
  consumers: number | null;
  idle: boolean;
}

export interface Service {
  name: string;
  description: string | null;
  status: string;
  alive: boolean;
  paused: boolean;
  lag: number | null;
  generation: number;
  instances: Instance[];
  queues: Queue[];
  dependencies: Record<string, string>;
  overrides: Standing[];
  rules: Rule[];
  windows: Record<string, { availability: number | null; missedBeats: number; flaps: number }>;
}

export interface History {
  from: Millis;
  to: Millis;
  complete: boolean;
  at: Millis[];
  lag: (number | null)[];
  ageMs: (number | null)[];
  consumers: (number | null)[];
}

export interface Partition {
  topic: string;
  partition: number;
  status: string;
  committed: number | null;
  end: number | null;
  lag: number | null;
  upperBound?: boolean;
  ageMs: number | null;
}

export interface ConsumerGroup {
  group: string;
  status: string;
  reason: string;
  lag: number | null;
  upperBound: boolean;
  ageMs: number | null;
  drainMs: number | null;
  members: number | null;
  produceRate: number | null;
  consumeRate: number | null;
  retentionMs: number | null;
  lost: number | null;
  partitions: Partition[];
}

export type Distribution = Record<
  "count" | "sum" | "max" | "mean" | "p50" | "p90" | "p95" | "p99",
  number
>;

export interface SlowEvent {
  id?: string | null;
  duration: number;
  timestamp: Millis;
  ownerId?: string | null;
  correlationId?: string | null;
  userId?: string | null;
}

export interface MetricWindow {
  eventType: string;
  ownerType?: string | null;
  start: Millis;
  end: Millis;
  count: number;
  duration?: Distribution | null;
  steps: Record<string, Distribution>;
  slowest: SlowEvent[];
  objective?: { thresholdMs: number; target: number; ratio: number; burnRate: number } | null;
}

export interface MetricRange {
  from: Millis;
  to: Millis;
  complete: boolean;
  metrics: MetricWindow[];
  windows: MetricWindow[];
  /** The event types that have a series for each owner type. */
  grouped: string[];
}

export interface SearchResults {
  instances: { instance: string; service: string }[];
  topics: { topic: string; service: string | null; queue: string | null; group: string | null }[];
}

/** How something failed. */
export interface Failure {
  status?: number | null;
  exception?: string | null;
  error?: string | null;
}

export interface Attempt {
  attempt: number;
  startedAt: Millis;
  endedAt?: Millis;
  instance?: string;
  result?: Failure & { ok: boolean };
}

export interface Letter extends Failure {
  id: string;
  service: string;
  target?: string;
  queue?: string;
  topic?: string;
  policy?: string;
  correlationId?: string;
  unrepeatable?: boolean;
  state: string;
  cause?: string;
  outcome?: string;
  receivedAt: Millis;
  dueAt?: Millis;
  endedAt?: Millis;
  attempts: number;
  history: Attempt[];
  held?: LetterHold;
  behind?: string;
  discarded?: { by: string | null; reason: string | null; overrideId: string | null };
}

export interface LetterHold {
  service: string;
  target: string | null;
  queue: string | null;
  lane: string;
  reason: string;
  cure: string;
  letters: number;
}

export interface LetterGroup extends Failure {
  row: string;
  example: string | null;
  service: string;
  target: string | null;
  waiting: number;
  parked: number;
}

export interface LetterSummary {
  full: boolean;
  services: Record<string, { waiting: number; parked: number }>;
  groups: LetterGroup[];
  holds: LetterHold[];
  orders: {
    override: Override;
    startedAt: Millis;
    selected: number;
    done: number;
    over: boolean;
  }[];
}

export interface Alarm {
  alarmId: string;
  messageId: string;
  signalCode: string;
  senderId: string;
  criteriaIndex?: number | null;
  destinationGroup?: string | null;
  text?: string | null;
  priority: string;
  escalated: boolean;
  state: string;
  attempts: number;
  receivedAt: Millis;
  processingAt?: Millis;
  escalatedAt?: Millis;
  dispatchedAt?: Millis;
  abandonedAt?: Millis;
  escalationReason?: string;
  abandonReason?: string;
  skipped: { receiver: string; cause: string; at: Millis }[];
  receivers: {
    receiver: string;
    failures: number;
    deliveredAt?: Millis;
    open?: { attempt: number };
    unreported?: { attempt: number };
    failure?: Failure;
  }[];
}

export interface AlarmSummary {
  waiting: number;
  escalated: number;
  oldestAgeMs: number;
  deliveryMs: number | null;
  receivers: Record<
    string,
    {
      status: string;
      open: number;
      latencyMs: number | null;
      succeeded: number;
      failed: number;
      error: string | null;
    }
  >;
}

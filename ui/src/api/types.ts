// Short names for the API's types, which are generated into `schema.d.ts` from the OpenAPI spec.

import type { operations } from "./schema";

/** The JSON body of an operation's 200 response. */
type Body<Id extends keyof operations> = operations[Id]["responses"] extends {
  200: { content: { "application/json": infer Json } };
}
  ? Json
  : never;

/** Marks fields that Weir always sends. The spec has them as optional, since they have defaults. */
type Always<T, Keys extends keyof T> = T & Required<Pick<T, Keys>>;

export type Millis = number;
export type Caller = Body<"getIdentity">;
/**
 * One page of a list. `next` is the next page's cursor. `complete` is false if Kafka has older rows
 * than Weir reads.
 */
export type Paged = { next?: string | null; complete?: boolean };

export type Overview = Body<"getOverview">;
/** One line of the overview about something that needs attention. */
export type Concern = Overview["concerns"][number];
export type ServiceRow = Overview["services"][number];
export type Limit = Body<"listLimits">["limits"][number];
export type Pause = Overview["pauses"][number];

export type Service = Body<"getService">;
export type Instance = Service["instances"][number];
export type Queue = Service["queues"][number];
export type Rule = Service["rules"][number];
/** The values that a rule's condition read. */
export type Signals = Rule["signals"];
export type Schedule = NonNullable<Service["schedules"]>[number];
export type FleetStatus = Body<"getStatus">;
export type FleetRule = Body<"listRules">["rules"][number];
export type SearchResults = Body<"search">;

export type ActiveOverride = Body<"listOverrides">["overrides"][number];
export type Override = ActiveOverride["override"];
export type Command = Override["command"];
export type LetterFilter = NonNullable<Override["filter"]>;
export type OverrideStatus = Body<"followOverride">;
export type Decision = Always<
  Body<"listDecisions">["decisions"][number],
  "at" | "command" | "reason" | "source"
>;
/** An input record that was not valid. */
export type Rejected = Body<"listRejected">["rejected"][number];

/** The lag, age and consumers of a queue or a group over a range of time. */
export type History = Body<"getHistory">;
export type Timeline = Body<"getTimeline">;
export type ConsumerGroup = Body<"getGroup">;
export type Partition = ConsumerGroup["partitions"][number];

export type Peek = Body<"peek">;
export type PeekedPartition = Peek["partitions"][number];
export type PeekedRecord = PeekedPartition["records"][number];

export type MetricRange = Body<"getMetric">;
export type MetricWindow = MetricRange["metrics"][number];
export type Distribution = NonNullable<MetricWindow["duration"]>;

export type Letter = Body<"getLetter">;
export type Attempt = Letter["history"][number];
export type LetterPayload = Body<"getLetterPayload">;
export type LetterSummary = Body<"getLetterSummary">;
export type LetterGroup = LetterSummary["groups"][number];

export type Alarm = Always<Body<"getAlarm">, "skipped">;
export type AlarmSummary = Always<Body<"getAlarmSummary">, "receivers" | "waiting">;

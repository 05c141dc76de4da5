// Shows what an override would affect, before it is sent.

import { Alert } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useState } from "react";
import { post } from "../api/client";
import { useService } from "../api/queries";
import type { Override } from "../api/types";
import { OverrideItem, overrideKey } from "../components/Pauses";
import { selection } from "../format/letters";
import { endedBy } from "../format/overrides";
import { count, counted, sentence } from "../format/values";
import { newId } from "./context";
import { useOverrideStatus } from "./OverrideNotice";

export function ServicePreview({ override }: { override: Override }) {
  const { data: service, error } = useService(override.service ?? undefined);
  if (error) return <Alert color="orange">{sentence(error.message)}</Alert>;
  if (!service) return null;
  const queue = service.queues.find(({ name }) => name === override.queue);
  const live = service.instances.filter(({ alive }) => alive).length;
  const { lag } = queue ?? service;
  const facts = [
    counted(live, "live instance"),
    queue?.consumers != null && counted(queue.consumers, "consumer"),
    lag != null && `${counted(lag, "record")} waiting`,
  ];
  const ended = endedBy(override, service);
  const isPausedAgain = override.command === "pause" && (queue ?? service).paused;
  return (
    <>
      <div className="dim">Now: {facts.filter(Boolean).join(", ")}.</div>
      {isPausedAgain && (
        <div>
          It is paused already. This adds a pause, and it runs again when the last one ends.
        </div>
      )}
      {ended.length > 0 && (
        <Alert color="orange" title={`This ends ${counted(ended.length, "override")}`} role="note">
          <ul className="items bare">
            {ended.map((one) => (
              <OverrideItem key={overrideKey(one)} of={one} canUndo={false} />
            ))}
          </ul>
        </Alert>
      )}
    </>
  );
}

/**
 * How many dead letters a replay or a discard would affect, as counted by a dry run. An override
 * that sends `token` as its `selection` affects only those, and none that arrived later.
 */
export interface DryRunCount {
  letters: number;
  token: string;
  /** Whether some are Kafka records that would go to their consumer, and not to their topic. */
  canChooseTopic: boolean;
}

interface LetterProps {
  override: Override;
  /** How many dead letters the operator saw in the table row that opened this dialog. */
  expected?: number;
  onCount: (count: DryRunCount | undefined) => void;
}

/** Sends the override as a dry run, and shows how many dead letters it would affect. */
export function LetterPreview({ override, expected, onCount }: LetterProps) {
  const [id] = useState(newId);
  const dryRun = useMutation({
    mutationFn: () => post("overrides", { ...override, id, dryRun: true, reason: "preview" }),
  });
  const start = useEffectEvent(() => dryRun.mutate());
  useEffect(() => start(), []);
  const { data, error } = useOverrideStatus(id, dryRun.isSuccess);
  // `answer` is Weir's decision on the dry run. Its `signals.selected` is the count of letters.
  const selected = data?.answer ? Number(data.answer.signals?.selected) : undefined;
  const token = data?.answer?.selection;
  const canChooseTopic = Boolean(data?.answer?.signals?.toConsumer);
  useEffect(
    () => onCount(token && selected ? { letters: selected, token, canChooseTopic } : undefined),
    [onCount, selected, token, canChooseTopic],
  );

  const problem = (dryRun.error ?? error)?.message ?? (data?.state === "rejected" && data.detail);
  const isWider = selected !== undefined && expected !== undefined && selected > expected;
  const answer = data?.answer?.reason?.replace(/^preview; /, "");
  return (
    <Alert color={problem || isWider || selected === 0 ? "orange" : "blue"} role="status">
      {override.filter && <div>{selection(override.filter)}</div>}
      <b>{problem ? sentence(problem) : answer ? sentence(answer) : "Weir is counting them…"}</b>
      {isWider &&
        ` That is more than the ${count(expected)} that the row showed: more have joined it.`}
    </Alert>
  );
}

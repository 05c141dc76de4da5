// What an order would touch, shown before it is given.

import { Alert } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useState } from "react";
import { post } from "../api/client";
import { useService } from "../api/queries";
import type { Override } from "../api/types";
import { StandingOverride, standingKey } from "../parts/Holds";
import { count, counted, sentence } from "../words/figures";
import { selection } from "../words/letters";
import { ended } from "../words/orders";
import { newId } from "./context";
import { useFollowed } from "./Following";

export function ServicePreview({ order }: { order: Override }) {
  const { data: service, error } = useService(order.service);
  if (error) return <Alert color="orange">{sentence(error.message)}</Alert>;
  if (!service) return null;
  const queue = service.queues.find(({ name }) => name === order.queue);
  const live = service.instances.filter(({ alive }) => alive).length;
  const { lag } = queue ?? service;
  const facts = [
    counted(live, "live instance"),
    queue?.consumers != null && counted(queue.consumers, "consumer"),
    lag !== null && `${counted(lag, "record")} waiting`,
  ];
  const lost = ended(order, service);
  const isPausedAgain = order.command === "pause" && (queue ?? service).paused;
  return (
    <>
      <div className="dim">Now: {facts.filter(Boolean).join(", ")}.</div>
      {isPausedAgain && (
        <div>
          It is paused already. This adds a pause, and it runs again when the last one ends.
        </div>
      )}
      {lost.length > 0 && (
        <Alert color="orange" title={`This ends ${counted(lost.length, "override")}`} role="note">
          <ul className="items bare">
            {lost.map((one) => (
              <StandingOverride key={standingKey(one)} of={one} canUndo={false} />
            ))}
          </ul>
        </Alert>
      )}
    </>
  );
}

/** What a dry run has counted, and the token by which the order takes only those letters. */
export interface Count {
  letters: number;
  token: string;
}

interface LetterProps {
  order: Override;
  expected?: number;
  counted: (count: Count | undefined) => void;
}

/** Has Weir count the letters in a dry run. */
export function LetterPreview({ order, expected, counted: report }: LetterProps) {
  const [id] = useState(newId);
  const dryRun = useMutation({
    mutationFn: () => post("overrides", { ...order, id, dryRun: true, reason: "preview" }),
  });
  const start = useEffectEvent(() => dryRun.mutate());
  useEffect(() => start(), []);
  const { data, error } = useFollowed(id, dryRun.isSuccess);
  const selected = data?.answer ? Number(data.answer.signals.selected) : undefined;
  const token = data?.answer?.selection;
  useEffect(
    () => report(token && selected ? { letters: selected, token } : undefined),
    [report, selected, token],
  );

  const fault = (dryRun.error ?? error)?.message ?? (data?.state === "rejected" && data.detail);
  const isWider = selected !== undefined && expected !== undefined && selected > expected;
  const answer = data?.answer?.reason.replace(/^preview; /, "");
  return (
    <Alert color={fault || isWider || selected === 0 ? "orange" : "blue"} role="status">
      {order.filter && <div>{selection(order.filter)}</div>}
      <b>{fault ? sentence(fault) : answer ? sentence(answer) : "Weir is counting them…"}</b>
      {isWider &&
        ` That is more than the ${count(expected)} that the row showed: more have joined it.`}
    </Alert>
  );
}

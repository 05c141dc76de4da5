// An order on its way: taken by Kafka, answered by Weir, and confirmed by the instances.

import { Notification, Progress } from "@mantine/core";
import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { useEffect, useEffectEvent } from "react";
import { read } from "../api/client";
import { queries, useLastError } from "../api/queries";
import type { Followed } from "../api/types";
import { someOf } from "../words/concerns";
import { sentence } from "../words/figures";
import { title } from "../words/orders";
import type { Sent } from "./context";

const LINGER_MS = 20_000;

const STATES: Record<Followed["state"], [words: string, color: string]> = {
  unanswered: ["Sent", "blue"],
  pending: ["Under way", "blue"],
  overdue: ["Overdue", "red"],
  applied: ["Confirmed", "green"],
  done: ["Done", "green"],
  "no-instances": ["Not confirmed", "orange"],
  superseded: ["Undone", "orange"],
  rejected: ["Rejected", "red"],
};

export function useFollowed(id: string, enabled = true): UseQueryResult<Followed> {
  return useQuery({
    queryKey: ["override", id],
    queryFn: () => read<Followed>("override", { id }),
    enabled: ({ state }) => enabled && !state.data?.final,
    refetchInterval: ({ state }) => (state.dataUpdateCount < 40 ? 400 : 2_000),
  });
}

export function Following({ order, dismiss }: { order: Sent; dismiss: () => void }) {
  const query = useFollowed(order.id);
  const error = useLastError(query);
  const { state = "unanswered", final, detail, answer, instances } = query.data ?? {};
  const [words, color] =
    state === "done" && !answer?.changed ? ["No effect", "orange"] : STATES[state];
  // Weir adds to the operator's reason what more there is to know.
  const given = order.reason ?? "";
  const note = answer?.reason.startsWith(given)
    ? answer.reason.slice(given.length)
    : answer?.reason;
  const remark = note?.replace(/^[;:,\s]+/, "");
  const isPlain = color === "green" && !remark;

  const leave = useEffectEvent(dismiss);
  useEffect(() => {
    if (!final) return;
    void queries.invalidateQueries();
    // Anything but plain success stays until it is dismissed.
    const timer = isPlain ? setTimeout(leave, LINGER_MS) : undefined;
    return () => clearTimeout(timer);
  }, [final, isPlain]);

  return (
    <Notification
      role="status"
      withBorder
      color={color}
      loading={!final && state !== "overdue"}
      title={
        <>
          <b>{words}:</b> <bdi>{title(order)}</bdi>
        </>
      }
      onClose={dismiss}
      closeButtonProps={{ "aria-label": "Dismiss" }}
    >
      <div>{sentence(detail ?? "Kafka has the order")}</div>
      {remark && !detail?.includes(remark) && <div className="remark">{sentence(remark)}</div>}
      {!final && instances && instances.waiting.length > 0 && (
        <>
          <div>Waiting for {someOf(instances.waiting, instances.live - instances.applied)}.</div>
          <Progress
            mt={4}
            color={color}
            value={(100 * instances.applied) / instances.live}
            aria-label="Instances that have applied it"
          />
        </>
      )}
      {error && <div className="remark">No news of it: {error.message}.</div>}
    </Notification>
  );
}

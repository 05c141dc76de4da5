// An order on its way: taken by Kafka, answered by Weir, and confirmed by the instances.

import { Notification, Progress } from "@mantine/core";
import { useDocumentVisibility, useHover } from "@mantine/hooks";
import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { useEffect, useEffectEvent } from "react";
import { read } from "../api/client";
import { queries, useLastError } from "../api/queries";
import type { Followed } from "../api/types";
import { someOf } from "../words/concerns";
import { sentence } from "../words/figures";
import { takesTime, title, undo } from "../words/orders";
import type { Sent } from "./context";
import { OrderButton } from "./OrderButton";

/** How long a notice stays once its order has come to rest. */
const LINGER_MS = { plain: 10_000, remarkable: 20_000, overdue: 60_000 };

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

interface Props {
  order: Sent;
  /** The operator closed the dialog after the order had left the browser. */
  isCancelled: boolean;
  dismiss: () => void;
}

export function Following({ order, isCancelled, dismiss }: Props) {
  const query = useFollowed(order.id);
  const error = useLastError(query);
  const { state = "unanswered", final, detail, answer, instances } = query.data ?? {};
  const isInDoubt = isCancelled && state === "unanswered";
  const isTooLate = isCancelled && Boolean(answer?.changed);
  const [words, color] = isInDoubt
    ? ["May have been sent", "orange"]
    : isTooLate
      ? ["Cancelled too late", "red"]
      : state === "done" && !answer?.changed
        ? ["No effect", "orange"]
        : STATES[state];
  const soFar = isInDoubt
    ? "It had left the browser when you cancelled, so it may still arrive. Weir has not seen it yet"
    : (detail ?? "Kafka has the order");
  // Weir adds to the operator's reason what more there is to know.
  const given = order.reason ?? "";
  const note = answer?.reason.startsWith(given)
    ? answer.reason.slice(given.length)
    : answer?.reason;
  const remark = note?.replace(/^[;:,\s]+/, "");

  useEffect(() => {
    if (final) void queries.invalidateQueries();
  }, [final]);

  // No page shows that an order was rejected or cancelled too late, so those wait to be dismissed.
  const mustStay = state === "rejected" || isTooLate || !(final || state === "overdue");
  const kind = !final ? "overdue" : color === "green" && !remark ? "plain" : "remarkable";
  const { ref, hovered } = useHover<HTMLDivElement>();
  const isHidden = useDocumentVisibility() === "hidden";
  const lingerMs = mustStay || hovered || isHidden ? undefined : LINGER_MS[kind];
  const leave = useEffectEvent(dismiss);
  useEffect(() => {
    const timer = lingerMs && setTimeout(leave, lingerMs);
    return () => clearTimeout(timer);
  }, [lingerMs]);

  return (
    <Notification
      ref={ref}
      role="status"
      withBorder
      color={color}
      title={
        <>
          <b>{words}:</b> <bdi>{title(order)}</bdi>
        </>
      }
      onClose={dismiss}
      closeButtonProps={{ "aria-label": "Dismiss" }}
    >
      <div>{sentence(soFar)}</div>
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
      {isTooLate && takesTime(order) && (
        <OrderButton order={undo({ id: order.id, override: order })} />
      )}
      {error && <div className="remark">No news of it: {error.message}.</div>}
    </Notification>
  );
}

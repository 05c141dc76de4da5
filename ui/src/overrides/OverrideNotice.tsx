// The notice that tracks an override: written to Kafka, answered by Weir, confirmed by instances.

import { Notification, Progress } from "@mantine/core";
import { useDocumentVisibility, useHover } from "@mantine/hooks";
import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { useEffect, useEffectEvent } from "react";
import { read } from "../api/client";
import { queries, useLastError } from "../api/queries";
import type { OverrideStatus } from "../api/types";
import { Name } from "../components/Text";
import { firstFew } from "../format/concerns";
import { acceptsTtl, isMove, title, undo } from "../format/overrides";
import { sentence } from "../format/values";
import { href } from "../route";
import type { SentOverride } from "./context";
import { OverrideButton } from "./OverrideButton";

/**
 * How long a notice stays once its override's status has stopped changing, by the kind of notice.
 */
const AUTO_DISMISS_MS = { plain: 10_000, withRemark: 20_000, overdue: 60_000 };

const STATES: Record<OverrideStatus["state"], [words: string, color: string]> = {
  unanswered: ["Sent", "blue"],
  pending: ["Under way", "blue"],
  overdue: ["Overdue", "red"],
  applied: ["Confirmed", "green"],
  done: ["Done", "green"],
  "no-instances": ["Not confirmed", "orange"],
  superseded: ["Undone", "orange"],
  rejected: ["Rejected", "red"],
};

/** Polls an override's status until it is final: quickly at first, and then every 2 s. */
export function useOverrideStatus(id: string, enabled = true): UseQueryResult<OverrideStatus> {
  return useQuery({
    queryKey: ["override", id],
    queryFn: () => read<OverrideStatus>("override", { id }),
    enabled: ({ state }) => enabled && !state.data?.final,
    refetchInterval: ({ state }) => (state.dataUpdateCount < 40 ? 400 : 2_000),
  });
}

interface Props {
  override: SentOverride;
  /** The operator closed the dialog after the request had left the browser. */
  isCancelled: boolean;
  dismiss: () => void;
}

// An override that was cancelled too late gets an undo button if it lasts, as those that accept a
// TTL do.
export function OverrideNotice({ override, isCancelled, dismiss }: Props) {
  const query = useOverrideStatus(override.id);
  const error = useLastError(query);
  // `answer` is Weir's decision on the override, and `answer.changed` says that it had an effect.
  // The state `done` means that the instances have nothing to confirm.
  const { state = "unanswered", final, detail, answer, instances } = query.data ?? {};
  const mayBeSent = isCancelled && state === "unanswered";
  const isTooLate = isCancelled && Boolean(answer?.changed);
  const [words, color] = mayBeSent
    ? ["May have been sent", "orange"]
    : isTooLate
      ? ["Cancelled too late", "red"]
      : state === "done" && !answer?.changed
        ? ["No effect", "orange"]
        : STATES[state];
  const progress = mayBeSent
    ? "It had left the browser when you cancelled, so it may still arrive. Weir has not seen it yet"
    : (detail ?? "Kafka has the override");
  // The answer's reason is the operator's reason followed by Weir's own notes.
  const given = override.reason ?? "";
  const note = answer?.reason?.startsWith(given)
    ? answer.reason.slice(given.length)
    : answer?.reason;
  // The answer to a skip or a seek is only an estimate. Its last decision has the result.
  const remark = isMove(override) ? undefined : note?.replace(/^[;:,\s]+/, "");
  const result = query.data?.decisions.at(-1);

  useEffect(() => {
    if (final) void queries.invalidateQueries();
  }, [final]);

  // Only this notice shows that an override was rejected or cancelled too late, or offers to
  // undo a seek, so it stays.
  const needsDismissal =
    state === "rejected" || isTooLate || Boolean(result?.undo) || !(final || state === "overdue");
  const kind = !final ? "overdue" : color === "green" && !remark ? "plain" : "withRemark";
  const { ref, hovered } = useHover<HTMLDivElement>();
  const isHidden = useDocumentVisibility() === "hidden";
  const autoDismissMs = needsDismissal || hovered || isHidden ? undefined : AUTO_DISMISS_MS[kind];
  const leave = useEffectEvent(dismiss);
  useEffect(() => {
    const timer = autoDismissMs && setTimeout(leave, autoDismissMs);
    return () => clearTimeout(timer);
  }, [autoDismissMs]);

  return (
    <Notification
      ref={ref}
      role="status"
      withBorder
      color={color}
      title={
        <>
          <b>{words}:</b> <bdi>{title(override)}</bdi>
        </>
      }
      onClose={dismiss}
      closeButtonProps={{ "aria-label": "Dismiss" }}
    >
      <div>{sentence(progress)}</div>
      {remark && !detail?.includes(remark) && <div className="remark">{sentence(remark)}</div>}
      {!final && instances && instances.waiting.length > 0 && (
        <>
          <div>Waiting for {firstFew(instances.waiting, instances.live - instances.applied)}.</div>
          <Progress
            mt={4}
            color={color}
            value={(100 * instances.applied) / instances.live}
            aria-label="Instances that have applied it"
          />
        </>
      )}
      {result?.letter && (
        <Name
          of="Open the letter"
          to={href("letters", result.letter, { service: result.service ?? result.group })}
        />
      )}
      {result?.undo && (
        <div>
          <OverrideButton override={result.undo}>Undo</OverrideButton>
        </div>
      )}
      {isTooLate && acceptsTtl(override) && (
        <OverrideButton override={undo({ id: override.id, override })} />
      )}
      {error && <div className="remark">Its status cannot be read: {error.message}.</div>}
    </Notification>
  );
}

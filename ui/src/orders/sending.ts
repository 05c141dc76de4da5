// Sends a dialog's order once, and never loses sight of an order that may have arrived.

import { useMutation } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useRef, useState } from "react";
import { Problem, post } from "../api/client";
import { noteRefusal } from "../api/queries";
import type { Sent } from "./context";

/** `isCancelled` says that the dialog was closed after the order had left the browser. */
export type Follow = (order: Sent, isCancelled: boolean) => void;

export const mayHaveArrived = (error: Error): boolean =>
  error instanceof Problem && (error.status === 0 || error.status >= 500);

interface Callbacks {
  follow: Follow;
  onSent: () => void;
  onFailed: () => void;
}

interface Sending {
  send: (order: Sent) => void;
  isPending: boolean;
  error: Error | null;
}

export function useSending({ follow, onSent, onFailed }: Callbacks): Sending {
  const [closed] = useState(() => new AbortController());
  // These are refs, because a second click may come before the next render.
  const inFlight = useRef<Sent>(undefined);
  const inDoubt = useRef<Sent>(undefined);
  const isSent = useRef(false);
  const { mutate, isPending, error } = useMutation({
    mutationFn: (order: Sent) => post("overrides", order, closed.signal),
    onSuccess(_, order) {
      if (closed.signal.aborted) return;
      isSent.current = true;
      follow(order, false);
      onSent();
    },
    onError(error, order) {
      inFlight.current = undefined;
      if (mayHaveArrived(error)) inDoubt.current = order;
      noteRefusal(error);
      onFailed();
    },
  });

  const onClosed = useEffectEvent(() => {
    closed.abort();
    const order = inFlight.current ?? inDoubt.current;
    if (order && !isSent.current) follow(order, true);
  });
  useEffect(() => () => onClosed(), []);

  const send = (order: Sent) => {
    if (inFlight.current) return;
    inFlight.current = order;
    mutate(order);
  };
  return { send, isPending, error };
}

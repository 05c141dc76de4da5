import { Loader } from "@mantine/core";
import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Problem } from "../api/client";
import { useLastError } from "../api/queries";
import { moment, sentence } from "../words/figures";

interface Props<T> {
  query: UseQueryResult<T>;
  children: (data: T) => ReactNode;
}

/** A query's data, or why there is none. Data that cannot be renewed stays, and says its age. */
export function Loaded<T>({ query, children }: Props<T>) {
  const error = useLastError(query);
  const isRefused = error instanceof Problem && error.status >= 400 && error.status < 500;
  const data = isRefused || (error && query.isPlaceholderData) ? undefined : query.data;
  return (
    <>
      {error && (
        <p className="trouble" role="status">
          {sentence(error.message)}
          {data !== undefined && ` This was read at ${moment(query.dataUpdatedAt)}.`}
        </p>
      )}
      {data !== undefined && children(data)}
      {data === undefined && !error && <Loader aria-label="Loading" size="sm" m="md" />}
    </>
  );
}

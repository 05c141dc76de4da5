import { Loader } from "@mantine/core";
import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Problem } from "../api/client";
import { useLastError } from "../api/queries";
import { dateTime, sentence } from "../format/values";

interface Props<T> {
  query: UseQueryResult<T>;
  children: (data: T) => ReactNode;
}

/** Shows a query's data or its error. If a refetch fails, the old data stays, with its time. */
export function Loaded<T>({ query, children }: Props<T>) {
  const error = useLastError(query);
  const isClientError = error instanceof Problem && error.status >= 400 && error.status < 500;
  const data = isClientError || (error && query.isPlaceholderData) ? undefined : query.data;
  return (
    <>
      {error && (
        <p className="error" role="status">
          {sentence(error.message)}
          {data !== undefined && ` This was read at ${dateTime(query.dataUpdatedAt)}.`}
        </p>
      )}
      {data !== undefined && children(data)}
      {data === undefined && !error && <Loader aria-label="Loading" size="sm" m="md" />}
    </>
  );
}

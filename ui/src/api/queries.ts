// Reading the API from components. What is on the screen is read again every few seconds.

import {
  keepPreviousData,
  QueryCache,
  QueryClient,
  type UseQueryResult,
  useQuery,
} from "@tanstack/react-query";
import { useState } from "react";
import { type Params, Problem, read, request } from "./client";
import type { Decision, Paged, Service } from "./types";

export const CALLER = ["whoami"];
const OFTEN_MS = 2_000;
export const SELDOM_MS = 5_000;

/** A token that has stopped working leads back to signing in. */
export function noteRefusal(error: unknown): void {
  if (error instanceof Problem && error.status === 401) {
    void queries.invalidateQueries({ queryKey: CALLER }, { cancelRefetch: false });
  }
}

export const queries = new QueryClient({
  queryCache: new QueryCache({
    onError(error, query) {
      if (query.queryKey[0] !== CALLER[0]) noteRefusal(error);
    },
  }),
  defaultOptions: {
    // Weir may be on this machine, and within reach of a browser that takes itself for offline.
    queries: { retry: false, networkMode: "always", gcTime: 10_000 },
    mutations: { networkMode: "always" },
  },
});

interface Options {
  everyMs?: number;
  enabled?: boolean;
}

function polled(path: string, params: Params, { everyMs = OFTEN_MS, enabled }: Options) {
  return {
    queryKey: [path, params],
    refetchInterval: everyMs,
    enabled,
    placeholderData: keepPreviousData,
  };
}

export function useApi<T>(
  path: string,
  params: Params = {},
  options: Options = {},
): UseQueryResult<T> {
  return useQuery({ ...polled(path, params, options), queryFn: () => read<T>(path, params) });
}

/** For a route that gives its total in a header. */
export function useCounted<T>(
  path: string,
  params: Params,
  options: Options = {},
): UseQueryResult<{ body: T; total: number }> {
  return useQuery({
    ...polled(path, params, options),
    async queryFn() {
      const response = await request(path, params);
      const body: T = await response.json();
      return { body, total: Number(response.headers.get("X-Total-Count")) };
    },
  });
}

export function useService(name: string | undefined): UseQueryResult<Service> {
  const options = { enabled: name !== undefined, everyMs: 1_000 };
  return useApi(`services/${encodeURIComponent(name ?? "")}`, {}, options);
}

/** The stream says when there is a new one, so this seldom needs to ask. */
export function useDecisions(params: Params): UseQueryResult<Paged & { decisions: Decision[] }> {
  return useApi("decisions", params, { everyMs: 15_000 });
}

/** A query without data forgets its error while it asks again, which would make that flicker. */
export function useLastError(query: UseQueryResult<unknown>): Error | null {
  const [last, setLast] = useState(query.error);
  const error = query.error ?? (query.isPending || query.isPlaceholderData ? last : null);
  if (error !== last) setLast(error);
  return error;
}

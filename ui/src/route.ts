// The address is `#/PAGE/NAME?FILTERS`. It holds all that a link to the same view needs.

import { useSyncExternalStore } from "react";
import { type Params, queryString } from "./api/client";

export interface Route {
  page: string;
  name?: string;
  params: Record<string, string | undefined>;
}

export function href(page: string, name?: string, params: Params = {}): string {
  const rest = name === undefined ? "" : `/${encodeURIComponent(name)}`;
  return `#/${page}${rest}${queryString(params)}`;
}

export function parse(hash: string): Route {
  const [, page = "", name, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  // Unlike decodeURIComponent, this takes a `%` that somebody typed for itself.
  const decoded = new URLSearchParams(`name=${name?.replace(/[+&]/g, encodeURIComponent)}`);
  return {
    page,
    name: decoded.get("name") || undefined,
    params: Object.fromEntries(new URLSearchParams(query)),
  };
}

function subscribe(changed: () => void): () => void {
  addEventListener("hashchange", changed);
  return () => removeEventListener("hashchange", changed);
}

export function useHash(): string {
  return useSyncExternalStore(subscribe, () => location.hash);
}

export function useRoute(): Route {
  return parse(useHash());
}

/** This page with other filters. It starts from the first row, unless `changes` say where. */
export function refined(changes: Params): string {
  const { page, name, params } = parse(location.hash);
  const start = { page: undefined, cursor: undefined, earlier: undefined };
  return href(page, name, { ...params, ...start, ...changes });
}

/** Changes filters without a step in the browser's history. */
export function refine(changes: Params): void {
  location.replace(refined(changes));
}

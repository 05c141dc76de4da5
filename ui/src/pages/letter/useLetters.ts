// Reads one page of letters. A request looks through a bounded number, so a search takes several.

import { keepPreviousData, type UseQueryResult, useQuery } from "@tanstack/react-query";
import { read } from "../../api/client";
import type { Letter, LetterFilter, Paged } from "../../api/types";
import { PAGE_ROWS } from "../../parts/Listing";

type LetterPage = Paged & { letters: Letter[] };

const REFRESH_MS = 2_000;
/** A search that took many requests is repeated that much less often. */
const REFRESH_PER_REQUEST_MS = 1_000;

/**
 * Goes on until it has found a letter. With several `services`, it reads the list of all and keeps
 * theirs, so that one cursor serves for them.
 */
export function useLetters(
  services: string[] | undefined,
  filter: LetterFilter,
  first: string | undefined,
  enabled: boolean,
): UseQueryResult<LetterPage> {
  const service = services?.length === 1 ? services[0] : undefined;
  return useQuery({
    queryKey: ["letters", services, filter, first],
    enabled,
    placeholderData: keepPreviousData,
    async queryFn({ signal }) {
      const letters: Letter[] = [];
      for (let cursor = first, requests = 1; ; requests++) {
        signal.throwIfAborted();
        // Pages that may hold only the letters of other services are passed in long steps.
        const limit = services && !service ? 1_000 : PAGE_ROWS;
        const page = await read<LetterPage>("letters", { ...filter, service, cursor, limit });
        letters.push(...page.letters.filter((one) => !services || services.includes(one.service)));
        if (letters.length > 0 || !page.next) return { letters, next: page.next, requests };
        cursor = page.next;
      }
    },
    refetchInterval: ({ state }) =>
      Math.max(REFRESH_MS, (state.data?.requests ?? 0) * REFRESH_PER_REQUEST_MS),
  });
}

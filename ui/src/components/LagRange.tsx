// Chooses the range of time for charts of lag and for a timeline, and keeps it in the URL.
//
// `since` in the URL is the range's length, such as `6h`. The range ends now, unless `at` gives its
// middle in epoch milliseconds.

import { TextInput } from "@mantine/core";
import { SLOW_POLL_MS } from "../api/queries";
import { dateTime } from "../format/values";
import { setFilters, useRoute } from "../route";
import { ChoiceFilter } from "./Filters";

const LENGTHS = {
  "5m": "5 minutes",
  "15m": "15 minutes",
  "1h": "hour",
  "6h": "6 hours",
  "24h": "day",
  "7d": "7 days",
};
const HOUR_MS = 3_600_000;
const UNIT_MS: Record<string, number> = { s: 1_000, m: 60_000, h: HOUR_MS, d: 24 * HOUR_MS };

export interface LagRange {
  /** The range as parameters of the API. */
  params: { since: string | number; until?: number };
  /** How often to ask again. Weir reads Kafka for all but the last hour, so that is asked rarely. */
  everyMs: number;
}

function useMiddle(): number | undefined {
  const { at = "" } = useRoute().params;
  return new Date(Number(at) || at).getTime() || undefined;
}

/** `usual` is the length if the URL has none. */
export function useLagRange(usual = "15m"): LagRange {
  const since = useRoute().params.since || usual;
  const at = useMiddle();
  const length = Number.parseInt(since, 10) * (UNIT_MS[since.slice(-1)] ?? 0) || HOUR_MS;
  return {
    params: at ? { since: at - length / 2, until: at + length / 2 } : { since },
    everyMs: at || length > HOUR_MS ? 60_000 : SLOW_POLL_MS,
  };
}

export function LagRangeFilter({ usual = "15m" }: { usual?: string }) {
  const at = useMiddle();
  const choices = Object.entries(LENGTHS).map(([value, words]) => [
    value === usual ? "" : value,
    at ? words.replace(/^\D/, "1 $&") : `Last ${words}`,
  ]);
  // The field is not controlled, since a year such as 0002 is typed on the way to a real one.
  return (
    <>
      <ChoiceFilter param="since" label="Range" choices={Object.fromEntries(choices)} />
      <span className="dim">around</span>
      <TextInput
        type="datetime-local"
        size="xs"
        aria-label="Around this time"
        defaultValue={at ? dateTime(at).slice(0, 16).replace(" ", "T") : ""}
        onChange={({ target }) => {
          const typed = new Date(target.value).getTime();
          setFilters({ at: typed > Date.UTC(2000, 0) ? typed : undefined });
        }}
      />
    </>
  );
}

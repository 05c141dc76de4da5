// The badge for any status, state or command, and the colour that each such word has.

import { Badge } from "@mantine/core";

const STATUSES_BY_COLOR = {
  red: "critical unconfirmed down stalled stopped overdue escalated abandoned rejected stale silent failed",
  orange:
    "warning degraded overloaded growing rewound parked firing trying failing alert discard discarded unready no-data",
  violet: "paused pause frozen freeze disabled disable-rule",
  blue: "notice open starting pending waiting processing received scale throttle try replay deploy",
  green: "ok up live applied running delivered dispatched succeeded republished resume resolve",
};

const COLORS = new Map(
  Object.entries(STATUSES_BY_COLOR).flatMap(([color, words]) =>
    words.split(" ").map((word) => [word, color] as const),
  ),
);

/** A phrase such as "scale to 4" has the colour of its first word. */
export const colorOf = (words: string): string => COLORS.get(words.replace(/ .*/, "")) ?? "gray";

/** Shows a status as a badge. The text carries the meaning, and the colour only supports it. */
export function Status({ of }: { of: string }) {
  return (
    <Badge component="span" className="status" variant="light" radius="sm" color={colorOf(of)}>
      {of === "no-data" ? "no data" : of}
    </Badge>
  );
}

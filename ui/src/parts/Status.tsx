import { Badge } from "@mantine/core";

const WORDS = {
  red: "critical down stalled stopped overdue escalated abandoned rejected stale silent failed",
  orange:
    "warning degraded overloaded growing rewound parked firing trying failing alert discard discarded unready no-data",
  violet: "paused pause frozen freeze disabled disable-rule",
  blue: "notice starting pending waiting processing received scale try replay",
  green: "ok up live applied running dispatched succeeded republished resume resolve",
};

const COLORS = new Map(
  Object.entries(WORDS).flatMap(([color, words]) =>
    words.split(" ").map((word) => [word, color] as const),
  ),
);

export const colorOf = (word: string): string => COLORS.get(word) ?? "gray";

/** A status word. Its colour only repeats what it says. */
export function Status({ of }: { of: string }) {
  return (
    <Badge component="span" className="status" variant="light" radius="sm" color={colorOf(of)}>
      {of === "no-data" ? "no data" : of}
    </Badge>
  );
}

import type { MetricWindow, Millis } from "../api/types";

/** Each window at its middle. A stretch without windows had no events, and gets a point with none. */
export function timeline(
  windows: MetricWindow[],
  range: { from: Millis; to: Millis },
): { at: Millis; window?: MetricWindow }[] {
  return windows.flatMap((window, index) => {
    // The middle of a window that the range only overlaps may lie off the chart.
    const [start, end] = [Math.max(window.start, range.from), Math.min(window.end, range.to)];
    const point = { at: (start + end) / 2, window };
    const before = windows[index - 1];
    const hasGap = before !== undefined && before.end < window.start;
    return hasGap ? [{ at: before.end }, { at: window.start }, point] : [point];
  });
}

/** The places of the values that have no known neighbour, so that no line reaches them. */
export function isolated(values: ArrayLike<number | null | undefined>): number[] {
  const isKnown = (index: number) => values[index] != null;
  const places = Array.from(values, (_, index) => index);
  return places.filter((index) => isKnown(index) && !isKnown(index - 1) && !isKnown(index + 1));
}

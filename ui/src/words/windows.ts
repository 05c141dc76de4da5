import type { MetricWindow, Millis } from "../api/types";

/** Each window at its middle. A stretch without windows had no events, and gets a point with none. */
export function timeline(windows: MetricWindow[]): { at: Millis; window?: MetricWindow }[] {
  return windows.flatMap((window, index) => {
    const point = { at: (window.start + window.end) / 2, window };
    const before = windows[index - 1];
    const hasGap = before !== undefined && before.end < window.start;
    return hasGap ? [{ at: before.end }, { at: window.start }, point] : [point];
  });
}

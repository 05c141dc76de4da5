// A time-series chart with vertical marks. An unknown value is a gap in its line.

import { useComputedColorScheme } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { useEffect, useEffectEvent, useRef } from "react";
import uPlot from "uplot";
import type { Millis } from "../api/types";
import { dateTime } from "../format/values";
import { isolated } from "../format/windows";

export interface Line {
  label: string;
  color: string;
  values: (number | null)[];
}

/** A labelled vertical line at the time of an event, such as a pause. */
export interface Mark {
  at: Millis;
  label: string;
  color: string;
}

interface Props {
  title: string;
  range: { from: Millis; to: Millis };
  at: Millis[];
  lines: Line[];
  format: (value: number | null) => string;
  /** The unit of the values, which decides the ticks of the y axis. */
  unit: keyof typeof TICKS;
  marks?: Mark[];
}

const HEIGHT = 200;
/** The labels of marks are stacked in this many rows above the chart. */
const MARK_ROWS = 3;
const ROW_HEIGHT = 13;

/** Repeats the steps over `length` powers of ten: `[1, 5]` and 2 give 1, 5, 10 and 50. */
const decades = (steps: number[], length: number) =>
  Array.from({ length }, (_, power) => steps.map((step) => step * 10 ** power)).flat();
const SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 21_600, 43_200];
/** The distances that the y axis may have between two ticks, for each unit. */
const TICKS = {
  count: decades([1, 2, 5], 16),
  rate: decades([0.001, 0.002, 0.005], 12),
  ms: [
    ...decades([0.1, 0.2, 0.5], 4),
    ...[...SECONDS, ...decades([86_400, 172_800, 432_000], 5)].map((seconds) => seconds * 1_000),
  ],
};

const font = (): string => getComputedStyle(document.body).fontFamily;
const css = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--mantine-color-${name}`);

/** Shortens a time such as "2030-01-31 12:00:00" for ticks `step` ms apart. Midnight gets the day. */
function tickLabel(time: string, step: number): string {
  return time.endsWith("00:00:00") ? time.slice(5, 10) : time.slice(11, step < 60_000 ? 19 : 16);
}

function drawMarks(plot: uPlot, marks: Mark[]): void {
  const { ctx, bbox } = plot;
  const scale = devicePixelRatio;
  // Each label takes the first row that has room, newest first. `free` holds the left edge of each
  // row's last label.
  const free = Array<number>(MARK_ROWS).fill(Number.POSITIVE_INFINITY);
  ctx.save();
  ctx.font = `600 ${11 * scale}px ${font()}`;
  ctx.textAlign = "right";
  ctx.textBaseline = "top";
  ctx.lineWidth = scale;
  ctx.setLineDash([3 * scale, 3 * scale]);
  for (const { at, label, color } of [...marks].sort((one, other) => other.at - one.at)) {
    const x = Math.min(Math.round(plot.valToPos(at, "x", true)), bbox.left + bbox.width);
    if (x < bbox.left) continue;
    const row = free.findIndex((edge) => x < edge);
    const top = row < 0 ? bbox.top : row * ROW_HEIGHT * scale;
    ctx.strokeStyle = ctx.fillStyle = css(`${color}-text`);
    ctx.beginPath();
    ctx.moveTo(x, top);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
    if (row < 0) continue;
    ctx.fillText(label, x - 3 * scale, top);
    free[row] = x - ctx.measureText(label).width - 8 * scale;
  }
  ctx.restore();
}

export function Chart(props: Props) {
  const { title, at, lines, marks = [] } = props;
  const { ref, width } = useElementSize<HTMLElement>();
  const host = useRef<HTMLDivElement>(null);
  const scheme = useComputedColorScheme();
  const plot = useRef<uPlot>(null);
  // The plot's callbacks outlive a render, so they read the props from here.
  const latest = useRef(props);

  const create = useEffectEvent(() => {
    const axis = {
      stroke: css("dimmed"),
      font: `11px ${font()}`,
      grid: { stroke: scheme === "dark" ? "#ffffff14" : "#00000012", width: 1 },
      ticks: { show: false },
    };
    const options: uPlot.Options = {
      width,
      height: HEIGHT,
      ms: 1,
      padding: [props.marks ? MARK_ROWS * ROW_HEIGHT + 2 : 10, 14, 0, 0],
      cursor: { y: false, drag: { x: false }, sync: { key: "page" } },
      scales: {
        x: { range: () => [latest.current.range.from, latest.current.range.to] },
        y: { range: (_, __, max) => [0, max > 0 ? max * 1.1 : props.unit === "ms" ? 1_000 : 1] },
      },
      axes: [
        {
          ...axis,
          size: 26,
          space: 48,
          values: (_, ticks, __, ___, step) => ticks.map((tick) => tickLabel(dateTime(tick), step)),
        },
        {
          ...axis,
          size: 58,
          space: 28,
          incrs: TICKS[props.unit],
          values: (_, ticks) => ticks.map(props.format),
        },
      ],
      series: [
        { label: "At", value: (_, time) => (time ? dateTime(time).slice(5) : "–") },
        ...lines.map(({ label, color }): uPlot.Series => {
          const stroke = css(`${color}-${scheme === "dark" ? 4 : 6}`);
          const fill = lines.length === 1 ? `${stroke}22` : undefined;
          // uPlot hides all points where they are dense, which would also hide an isolated value.
          const points: uPlot.Series.Points = {
            size: 5,
            fill: stroke,
            filter: (self, series, isShown) => (isShown ? null : isolated(self.data[series] ?? [])),
          };
          return { label, stroke, fill, points, width: 1.75, value: (_, y) => props.format(y) };
        }),
      ],
      hooks: { draw: [(self) => drawMarks(self, latest.current.marks ?? [])] },
    };
    return new uPlot(
      options,
      [at, ...lines.map(({ values }) => values)],
      host.current ?? undefined,
    );
  });

  useEffect(() => {
    latest.current = props;
    plot.current?.setData([at, ...lines.map(({ values }) => values)]);
  });
  // biome-ignore lint/correctness/useExhaustiveDependencies: a canvas does not follow the scheme by itself
  useEffect(() => {
    if (width === 0) return;
    const made = create();
    plot.current = made;
    return () => {
      plot.current = null;
      made.destroy();
    };
  }, [width, scheme]);

  const last = lines.map(({ label, values }) => {
    const known = values.filter((value) => value !== null);
    return `${label} was last ${props.format(known.at(-1) ?? null)}`;
  });
  const isEmpty = lines.every(({ values }) => values.every((value) => value === null));
  const marked = marks.length > 0 ? `; marked: ${marks.map(({ label }) => label).join(", ")}` : "";
  return (
    <figure ref={ref} className="chart">
      <figcaption>
        {title}
        {isEmpty && ": not known"}
      </figcaption>
      <div ref={host} role="img" aria-label={`${title}: ${last.join(", ")}${marked}`} />
    </figure>
  );
}

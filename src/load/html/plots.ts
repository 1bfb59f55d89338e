import { formatNumber } from "../report/format.js";
import { html, type Markup } from "./markup.js";

const WIDTH = 340;
const HEIGHT = 200;
const FRAME = { left: 44, right: WIDTH - 8, top: 8, bottom: HEIGHT - 38 };
const MOST_INTERVALS = 5;

export interface Axis {
  /** The end of the axis. Without it, the first round number that holds the data. */
  most?: number;
  suffix?: string;
}

export type Point = readonly [x: number, y: number];

/** One curve for each run. Both axes start at 0. */
export function linePlot(name: string, curves: readonly Point[][], x: Axis & { title: string }, y: Axis = {}): Markup {
  const points = curves.flat();
  const across = scale(x.most ?? greatest(points.map(([value]) => value)), FRAME.left, FRAME.right);
  const up = scale(y.most ?? greatest(points.map(([, value]) => value)), FRAME.bottom, FRAME.top);
  const marks = curves.map((curve, run) => {
    if (curve.length === 0) return false;
    const path = curve.map((point) => `${across.at(point[0])},${up.at(point[1])}`).join(" ");
    const [first, last] = [curve[0]!, curve.at(-1)!];
    const floor = `${across.at(last[0])},${FRAME.bottom} ${across.at(first[0])},${FRAME.bottom}`;
    return html`<g class="run-${run}">
      ${curves.length === 1 && html`<polygon class="area" points="${path} ${floor}"/>`}
      <polyline class="curve" points="${path}"/>
      <circle class="dot" cx="${across.at(last[0])}" cy="${up.at(last[1])}" r="3"/></g>`;
  });
  const labels = across.ticks.map(
    (tick) =>
      html`<text x="${across.at(tick)}" y="${FRAME.bottom + 17}" text-anchor="middle">${formatNumber(tick)}</text>`,
  );
  return plot(name, x.title, [...rules(up, y), ...labels, ...marks]);
}

export interface Bar {
  value: number;
  /** Shown on hover. */
  title: string;
}

/** One cluster of bars for each run. */
export function barPlot(name: string, clusters: readonly Bar[][], xTitle: string): Markup {
  const up = scale(greatest(clusters.flat().map(({ value }) => value)), FRAME.bottom, FRAME.top);
  // A cluster has an empty place beside it, split between its two sides.
  const step = (FRAME.right - FRAME.left) / (clusters.flat().length + clusters.length);
  const width = Math.min(step * 0.8, 44);
  let place = 0;
  const marks = clusters.map((bars, run) => {
    const rects = bars.map(({ value, title }, index) => {
      const left = round(FRAME.left + (place + index + 1) * step - width / 2);
      return html`<rect class="bar" x="${left}" y="${up.at(value)}" width="${round(width)}"
        height="${round(FRAME.bottom - up.at(value))}" rx="2"><title>${title}</title></rect>`;
    });
    place += bars.length + 1;
    return html`<g class="run-${run}">${rects}</g>`;
  });
  return plot(name, xTitle, [...rules(up, {}), ...marks]);
}

function plot(name: string, xTitle: string, marks: readonly (Markup | false)[]): Markup {
  return html`<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${name}">${marks}
    <text x="${(FRAME.left + FRAME.right) / 2}" y="${HEIGHT - 3}" text-anchor="middle">${xTitle}</text></svg>`;
}

interface Scale {
  ticks: number[];
  at(value: number): number;
}

function rules({ ticks, at }: Scale, { suffix = "" }: Axis): Markup[] {
  return ticks.map(
    (tick) => html`<line class="rule" x1="${FRAME.left}" x2="${FRAME.right}" y1="${at(tick)}" y2="${at(tick)}"/>
      <text x="${FRAME.left - 8}" y="${at(tick) + 4}" text-anchor="end">${formatNumber(tick)}${suffix}</text>`,
  );
}

/** Maps 0 to `from`, and the first tick at or past `most` to `to`. */
function scale(most: number, from: number, to: number): Scale {
  const magnitude = 10 ** Math.floor(Math.log10(most / MOST_INTERVALS));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude * MOST_INTERVALS >= most) ?? 10);
  const intervals = Math.ceil(most / step);
  return {
    ticks: Array.from({ length: intervals + 1 }, (_, index) => index * step),
    at: (value) => round(from + ((to - from) * value) / (intervals * step)),
  };
}

/** An axis needs some length, even for no data. */
function greatest(values: readonly number[]): number {
  return values.reduce((most, value) => Math.max(most, value), 0.005);
}

function round(pixels: number): number {
  return Math.round(pixels * 10) / 10;
}

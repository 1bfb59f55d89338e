import type { Sample } from "../dashboard-state.js";
import { h, svg } from "./dom.js";

/** The plot's own units. It is stretched to fit, and its labels are HTML so that they are not. */
const SIZE = 100;
const MINUTE_MS = 60_000;

type Series = (sample: Sample) => number | undefined;

export interface Plot {
  /** The first is solid and filled, and a second is dashed. */
  series: Series[];
  format(value: number): string;
  /** The top of the axis, if it does not follow the values. */
  top?: number;
}

export function lineChart(plot: Plot, samples: readonly Sample[], now: number): HTMLElement {
  const minutes = Math.min(Math.max(Math.round((now - (samples[0]?.at ?? now)) / MINUTE_MS), 1), 5);
  const shown = samples.filter(({ at }) => now - at <= minutes * MINUTE_MS);
  const highest = Math.max(0, ...plot.series.flatMap((read) => shown.map((sample) => read(sample) ?? 0)));
  const top = plot.top ?? roundUp(highest);
  const x = ({ at }: Sample): string => (SIZE * (1 - (now - at) / (minutes * MINUTE_MS))).toFixed(2);
  const y = (value: number): string => (SIZE * (1 - value / top)).toFixed(2);

  const paths = plot.series.flatMap((read, index) =>
    unbroken(shown, read).flatMap((run) => {
      // "h0" makes a dot of a sample that stands alone.
      const line = `M${run.map((sample) => `${x(sample)},${y(read(sample)!)}`).join(" ")}h0`;
      if (index > 0) return [svg("path", { class: "line second", d: line })];
      return [
        svg("path", { class: "area", d: `${line}V${SIZE}H${x(run[0]!)}z` }),
        svg("path", { class: "line", d: line }),
      ];
    }),
  );
  const grid = svg("path", { class: "grid", d: [0, SIZE / 2, SIZE].map((at) => `M0,${at}H${SIZE}`).join("") });
  const ticks = highest > 0 || plot.top ? [plot.format(top), plot.format(top / 2), "0"] : ["", "", "0"];
  return h(
    "div",
    { class: "plot", "aria-hidden": "true" },
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" }, grid, ...paths),
    h("div", { class: "y-axis" }, ...ticks.map((tick) => h("span", {}, tick))),
    h("div", { class: "x-axis" }, h("span", {}, `${minutes} min ago`), h("span", {}, "now")),
  );
}

/** A time when nothing was measured is a gap, not a zero. */
function unbroken(samples: readonly Sample[], read: Series): Sample[][] {
  const runs: Sample[][] = [[]];
  for (const sample of samples) {
    if (read(sample) === undefined) runs.push([]);
    else runs.at(-1)!.push(sample);
  }
  return runs.filter((run) => run.length > 0);
}

/** To a number whose half is round too. */
function roundUp(value: number): number {
  if (value <= 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

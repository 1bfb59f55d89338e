import { LATENCIES } from "../report/describe.js";
import type { Report } from "../report/report.js";
import { type Content, html, type Markup } from "./markup.js";
import { type Axis, barPlot, linePlot, type Point } from "./plots.js";

const PERCENTILE_AXIS = { title: "percentile", most: 100 };
const TIME_AXIS = { title: "seconds into the run" };

export function card(title: Content, body: Content, unit = ""): Markup {
  return html`<section><h2>${title}${unit !== "" && html` <small>${unit}</small>`}</h2>${body}</section>`;
}

/** A plot for which no run has data is left out. */
export function plotCards(reports: readonly Report[]): Markup[] {
  const throughputs = reports.map(({ timeline }) =>
    timeline.map((at): Point => [at.seconds, at.outputTokensPerSecond]),
  );
  const hitRates = reports.map(({ timeline }) =>
    timeline.flatMap((at): Point[] => (at.cacheHitRate === null ? [] : [[at.seconds, 100 * at.cacheHitRate]])),
  );
  return [
    ...LATENCIES.filter(({ key }) => key !== "timePerOutputToken").map(({ key, name }) => {
      // The one slowest value would flatten the rest of the curve.
      const curves = reports.map((report) => report[key]?.percentiles.slice(0, 100) ?? []);
      const inSeconds = curves.some((curve) => curve.at(-1)! >= 10_000);
      const points = curves.map((curve) => curve.map((ms, percent): Point => [percent, inSeconds ? ms / 1000 : ms]));
      return lineCard(name, inSeconds ? "s" : "ms", points, PERCENTILE_AXIS);
    }),
    lineCard("Throughput", "output tokens per second", throughputs, TIME_AXIS),
    lineCard("Cache hit rate", "of prompt tokens", hitRates, TIME_AXIS, { most: 100, suffix: "%" }),
    workersCard(reports),
  ].filter((plot) => plot !== false);
}

function lineCard(name: string, unit: string, curves: Point[][], x: typeof TIME_AXIS, y?: Axis): Markup | false {
  return hasData(curves) && card(name, linePlot(name, curves, x, y), unit);
}

function workersCard(reports: readonly Report[]): Markup | false {
  const name = "Requests per worker";
  const clusters = reports.map(({ workers }) =>
    workers
      .map(({ id, requests }) => ({ value: requests, title: `${id}: ${requests}` }))
      .sort((a, b) => b.value - a.value),
  );
  return hasData(clusters) && card(name, barPlot(name, clusters, "workers, busiest first"));
}

function hasData(series: readonly unknown[][]): boolean {
  return series.some(({ length }) => length > 0);
}

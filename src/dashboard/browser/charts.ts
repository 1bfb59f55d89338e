import type { DashboardState, Sample } from "../dashboard-state.js";
import { h } from "./dom.js";
import { duration, NONE, number, percent } from "./format.js";
import { lineChart, type Plot } from "./line-chart.js";

type Figure = [value: string, label: string, swatch?: string | undefined];

/** Each has its figures for the last minute above its plot. */
export function charts({ history, lastMinute }: DashboardState): HTMLElement[] {
  const card = (title: string, figures: Figure[], plot: Plot): HTMLElement => {
    const shown = figures.every(([value]) => value === NONE) ? ["Nothing in the last minute"] : figures.map(figure);
    return h(
      "section",
      { class: "card chart", "aria-label": title },
      h("h2", {}, title),
      h("p", { class: "figures caption", title: "Over the last minute" }, ...shown),
      lineChart(plot, history, lastMinute.at),
    );
  };
  const latency = (title: string, key: "firstToken" | "interToken"): HTMLElement =>
    card(
      title,
      [
        [duration(lastMinute[key]?.p50), "p50", "swatch solid"],
        [duration(lastMinute[key]?.p95), "p95", "swatch dashed"],
      ],
      { series: [(sample) => sample[key]?.p50, (sample) => sample[key]?.p95], format: duration },
    );
  const embeds = [lastMinute, ...history].some(({ inputsPerSecond }) => inputsPerSecond > 0);
  const rate = (value: number, label: string, swatch?: string): Figure => [number(value), label, swatch];
  const { tokensPerSecond, inputsPerSecond, requestsPerSecond, failuresPerSecond, queued, queueWait } = lastMinute;
  const tokenRate = (sample: Sample): number => sample.tokensPerSecond;
  return [
    latency("Time to first token", "firstToken"),
    latency("Inter-token latency", "interToken"),
    card(
      "Throughput",
      [rate(tokensPerSecond, "tokens/s"), ...(embeds ? [rate(inputsPerSecond, "inputs/s", "swatch dashed")] : [])],
      { series: embeds ? [tokenRate, (sample) => sample.inputsPerSecond] : [tokenRate], format: number },
    ),
    card("Requests a second", [rate(requestsPerSecond, "ended"), rate(failuresPerSecond, "failed", "swatch dashed")], {
      series: [(sample) => sample.requestsPerSecond, (sample) => sample.failuresPerSecond],
      format: number,
    }),
    card(
      "Queue",
      [rate(queued, "now"), ...(queueWait ? [[duration(queueWait.p95), "p95 wait"] satisfies Figure] : [])],
      {
        series: [(sample) => sample.queued],
        format: number,
      },
    ),
    card("Cache hit rate", [[percent(lastMinute.hitRate ?? undefined), "of prompt tokens"]], {
      series: [(sample) => sample.hitRate ?? undefined],
      format: percent,
      top: 1,
    }),
  ];
}

function figure([value, label, swatch]: Figure): HTMLElement {
  return h("span", {}, h("b", {}, value), " ", h("span", { class: swatch }, label));
}

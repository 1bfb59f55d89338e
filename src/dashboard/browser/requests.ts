import type { RequestView } from "../dashboard-state.js";
import { h } from "./dom.js";
import { clock, count, duration, NONE, number } from "./format.js";
import { routeReason } from "./route-reason.js";

const COLUMNS = ["Ended", "Request", "Worker, and why", "Cached", "Output", "First token", "Total"];
const FIRST_FIGURE = COLUMNS.indexOf("Cached");

export function requestTable(recent: readonly RequestView[]): HTMLElement {
  if (recent.length === 0) return h("p", { class: "empty" }, "No request has ended on this gateway yet.");
  const headings = COLUMNS.map((name, index) => h("th", { class: index >= FIRST_FIGURE ? "figure" : undefined }, name));
  const table = h("table", {}, h("thead", {}, h("tr", {}, ...headings)), h("tbody", {}, ...recent.map(row)));
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": "Requests, newest first" }, table);
}

function row(request: RequestView): HTMLElement {
  const { requestId, model, outcome, routes, promptTokens, cachedTokens, inputs, audioMs } = request;
  const worker = routes.at(-1)?.workerId;
  const figures = [
    audioMs ? `${duration(audioMs)} of sound` : worker ? `${number(cachedTokens)} / ${number(promptTokens)}` : NONE,
    inputs ? count(inputs, "result") : worker ? number(request.outputTokens) : NONE,
    duration(request.firstTokenMs),
    duration(request.durationMs),
  ];
  return h(
    "tr",
    {},
    h("td", {}, clock(request.endedAt), h("small", { class: `outcome ${outcome}` }, outcome)),
    h("td", { class: "clipped" }, h("code", { title: requestId }, requestId), h("small", { title: model }, model)),
    h("td", { class: "why" }, h("code", {}, worker ?? NONE), h("small", {}, routeReason(request))),
    ...figures.map((text, index) => h("td", { class: "figure", "data-label": COLUMNS[FIRST_FIGURE + index] }, text)),
  );
}

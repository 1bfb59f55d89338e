import type { RequestView } from "../dashboard-state.js";
import { byId, h, isSelected, patch } from "./dom.js";
import { clock, count, duration, NONE, number } from "./format.js";
import { routeReason } from "./route-reason.js";

const COLUMNS = ["Ended", "Request", "Worker, and why", "Cached", "Output", "First token", "Total"];
const FIRST_FIGURE = COLUMNS.indexOf("Cached");

/** The table of recent requests. It holds still while it is paused or pressed, and keeps any row that is selected. */
export class RequestList {
  readonly #holder = byId("requests");
  readonly #pause = byId("pause");
  #shown: readonly RequestView[] = [];

  constructor() {
    this.#pause.addEventListener("click", ({ detail: clicks }) => {
      if (clicks <= 1) this.#pause.ariaPressed = String(this.#pause.ariaPressed !== "true");
    });
  }

  update(recent: readonly RequestView[]): void {
    if (this.#pause.ariaPressed === "true" || this.#holder.matches(":active")) return;
    const rows = this.#holder.querySelectorAll("tbody tr");
    const keys = new Set(recent.map(keyOf));
    const kept = this.#shown.filter((request, index) => !keys.has(keyOf(request)) && isSelected(rows[index]!));
    this.#shown = [...recent, ...kept];
    patch(this.#holder, [requestTable(this.#shown)]);
  }
}

/** A client may give several requests one id. */
function keyOf({ requestId, endedAt }: RequestView): string {
  return `${endedAt} ${requestId}`;
}

function requestTable(recent: readonly RequestView[]): HTMLElement {
  if (recent.length === 0) return h("p", { class: "empty" }, "No request has ended on this gateway yet.");
  const headings = COLUMNS.map((name, index) => h("th", { class: index >= FIRST_FIGURE ? "figure" : undefined }, name));
  const table = h("table", {}, h("thead", {}, h("tr", {}, ...headings)), h("tbody", {}, ...recent.map(row)));
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": "Requests, newest first" }, table);
}

function row(request: RequestView): HTMLElement {
  const { requestId, keyName, model, outcome, routes, promptTokens, cachedTokens, inputs, audioMs } = request;
  const worker = routes.at(-1)?.workerId;
  const origin = [keyName, model].filter(Boolean).join(" · ");
  const figures = [
    audioMs ? `${duration(audioMs)} of sound` : worker ? `${number(cachedTokens)} / ${number(promptTokens)}` : NONE,
    inputs ? count(inputs, "result") : worker ? number(request.outputTokens) : NONE,
    duration(request.firstTokenMs),
    duration(request.durationMs),
  ];
  return h(
    "tr",
    { "data-key": keyOf(request) },
    h("td", {}, clock(request.endedAt), h("small", { class: `outcome ${outcome}` }, outcome)),
    h("td", { class: "clipped" }, h("code", { title: requestId }, requestId), h("small", { title: origin }, origin)),
    h("td", { class: "why" }, h("code", {}, worker ?? NONE), h("small", {}, routeReason(request))),
    ...figures.map((text, index) => h("td", { class: "figure", "data-label": COLUMNS[FIRST_FIGURE + index] }, text)),
  );
}

import type { UsageRowView, UsageView } from "../dashboard-state.js";
import { h } from "./dom.js";
import { count, NONE, number } from "./format.js";

const MAX_ROWS = 100;
const FIGURES = {
  Requests: "requests",
  Refused: "refused",
  Cancelled: "cancelled",
  Prompt: "prompt_tokens",
  Cached: "cached_tokens",
  Output: "output_tokens",
} as const;

export function usageSummary({ data, gateways, missing_gateways: missing }: UsageView): string {
  const sources = `Counted by ${count(gateways, "gateway")}${missing > 0 ? `; ${missing} did not answer` : ""}`;
  const cut = data.length > MAX_ROWS && `the ${MAX_ROWS} largest of ${number(data.length)}`;
  return [sources, cut].filter(Boolean).join(" · ");
}

export function usageTable({ data }: UsageView): HTMLElement {
  if (data.length === 0) return h("p", { class: "empty" }, "Nothing has been used yet.");
  const tokensOf = (row: UsageRowView): number => row.prompt_tokens + row.output_tokens;
  const rows = data.toSorted((a, b) => tokensOf(b) - tokensOf(a)).slice(0, MAX_ROWS);
  const figures = Object.keys(FIGURES).map((name) => h("th", { class: "figure" }, name));
  const head = h("thead", {}, h("tr", {}, h("th", {}, "Key and model"), ...figures));
  const table = h("table", {}, head, h("tbody", {}, ...rows.map(row)));
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": "Usage, largest first" }, table);
}

function row(usage: UsageRowView): HTMLElement {
  return h(
    "tr",
    { "data-key": JSON.stringify([usage.key_name, usage.model]) },
    h("td", { class: "why" }, h("code", {}, usage.key_name || "no key"), h("small", {}, usage.model || NONE)),
    ...Object.entries(FIGURES).map(([label, name]) =>
      h("td", { class: "figure", "data-label": label }, number(usage[name])),
    ),
  );
}

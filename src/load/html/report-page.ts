import { type ComparedMetric, type Comparison, compareReports, formatRatio, formatValue } from "../report/compare.js";
import { errorTable, latencyTable, setupRows, totalRows, workerTable } from "../report/describe.js";
import type { Report } from "../report/report.js";
import { type Content, html, type Markup } from "./markup.js";
import { card, plotCards } from "./plot-cards.js";
import { STYLE } from "./style.js";

const HEADLINES = [
  "Time to first token, mean",
  "Inter-token latency, p99",
  "Output tokens per second",
  "Cache hit rate",
];
/** A smaller difference gets no colour, as two runs of the same thing often differ by as much. */
const NOTABLE_CHANGE = 0.05;

/** One page with no script and no outside asset, for one run or for several, with ratios to the first. */
export function reportPage(reports: readonly Report[]): string {
  const comparison = compareReports(reports);
  const { labels, metrics, caveats } = comparison;
  const several = reports.length > 1;
  const title = labels.join(" vs ");
  const tiles = metrics.filter(({ name }) => HEADLINES.includes(name)).map(tile);
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title} · stator bench</title>
${STYLE}
</head>
<body>
<header><p>stator bench</p><h1>${title}</h1></header>
${several && html`<div class="legend">${labels.map((label, run) => html`<span>${swatch(run)}${label}</span>`)}</div>`}
${caveats.map((caveat) => html`<p class="note">${caveat}</p>`)}
<div class="grid tiles">${tiles}</div>
<div class="grid">${plotCards(reports)}</div>
<div class="grid wide">${several ? comparisonCard(comparison) : figureCards(reports[0]!)}</div>
${reports.map((report, run) => detailCards(report, several && [swatch(run), `${labels[run]}: `]))}
</body>
</html>
`.source;
}

function tile(metric: ComparedMetric): Markup {
  const lines = metric.values.map(
    (_, run) => html`<p>${metric.values.length > 1 && swatch(run)}${formatValue(metric, run)}${ratio(metric, run)}</p>`,
  );
  return card(metric.name, lines);
}

function comparisonCard({ labels, metrics }: Comparison): Markup {
  const headings = ["", ...labels.map((label, run) => [swatch(run), label])];
  const rows = metrics.map((metric) => [
    metric.name,
    ...labels.map((_, run) => [formatValue(metric, run), run > 0 && ratio(metric, run)]),
  ]);
  return card("All figures", table(rows, headings), `with ratios to ${labels[0]}`);
}

function figureCards(report: Report): Markup[] {
  const [[, ...statistics] = [], ...latencies] = latencyTable(report);
  return [card("Latency", table(latencies, ["", ...statistics])), card("Totals", table(totalRows(report)))];
}

function detailCards(report: Report, prefix: Content): Markup {
  const [workerHeadings, ...workers] = workerTable(report);
  const [errorHeadings, ...errors] = errorTable(report);
  return html`<div class="grid wide">
    ${card([prefix, "Setup"], table([["Started", report.startedAt], ...setupRows(report)], undefined, "prose setup"))}
    ${workers.length > 0 && card([prefix, "Workers"], table(workers, workerHeadings))}
    ${errors.length > 0 && card([prefix, "Errors"], table(errors, errorHeadings, "prose"))}</div>`;
}

function table(rows: readonly Content[][], headings?: readonly Content[], className = ""): Markup {
  const head = headings ? html`<tr>${headings.map((cell) => html`<th>${cell}</th>`)}</tr>` : false;
  const body = rows.map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>\n`);
  return html`<table class="${className}">${head}${body}</table>`;
}

function ratio(metric: ComparedMetric, run: number): Markup {
  const change = (metric.ratios[run] ?? 1) - 1;
  const judged = metric.better !== undefined && Math.abs(change) >= NOTABLE_CHANGE;
  const verdict = (change < 0 ? "lower" : "higher") === metric.better ? " good" : " bad";
  return html`<span class="ratio${judged && verdict}">${formatRatio(metric, run)}</span>`;
}

function swatch(run: number): Markup {
  return html`<i class="run-${run}"></i>`;
}

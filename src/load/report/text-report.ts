import { textTable } from "../../common/text-table.js";
import { printable } from "../../telemetry/logger.js";
import { compareReports, formatRatio, formatValue } from "./compare.js";
import { caveats, errorTable, latencyTable, setupRows, totalRows, workerTable } from "./describe.js";
import type { Report } from "./report.js";

export function reportText(report: Report): string {
  const tables = [setupRows(report), totalRows(report), latencyTable(report), workerTable(report), errorTable(report)];
  return sections(
    tables.filter((rows) => rows.length > 1),
    caveats(report),
  );
}

export function comparisonText(reports: readonly Report[]): string {
  const { labels, metrics, caveats } = compareReports(reports);
  const rows = metrics.map((metric) => [
    metric.name,
    ...labels.map((_, run) => {
      const ratio = formatRatio(metric, run);
      return ratio ? `${formatValue(metric, run)} (${ratio})` : formatValue(metric, run);
    }),
  ]);
  return sections([[["", ...labels], ...rows]], caveats);
}

/** Names and messages come from servers and files, and must not drive the terminal. */
function sections(tables: readonly string[][][], notes: readonly string[]): string {
  const all = notes.length > 0 ? [...tables, notes.map((note) => [note])] : tables;
  return all.map((rows) => textTable(rows.map((row) => row.map(printable)))).join("\n");
}

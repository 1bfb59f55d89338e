import { isDeepStrictEqual } from "node:util";
import { invalid } from "../../common/stator-error.js";
import { caveats, LATENCIES, STATISTICS } from "./describe.js";
import { formatMs, formatNumber, formatShare } from "./format.js";
import type { Report } from "./report.js";

/** As many as a plot can tell apart by colour. */
export const MAX_COMPARED = 8;

export interface ComparedMetric {
  name: string;
  unit: keyof typeof FORMATS;
  /** Absent for an amount of work, which should be the same in every run. */
  better?: "lower" | "higher";
  /** One for each run, or null if the run lacks it. */
  values: (number | null)[];
  /** Each value divided by the first run's, or null if that has no meaning. */
  ratios: (number | null)[];
}

export interface Comparison {
  /** Runs with the same label are numbered. */
  labels: string[];
  metrics: ComparedMetric[];
  caveats: string[];
}

const FORMATS = { ms: formatMs, share: formatShare, number: formatNumber };

type Metric = Omit<ComparedMetric, "values" | "ratios"> & { of(report: Report): number | null };

const METRICS: Metric[] = [
  ...LATENCIES.flatMap(({ key, name }) =>
    STATISTICS.map(
      (statistic): Metric => ({
        name: `${name}, ${statistic}`,
        unit: "ms",
        better: "lower",
        of: (report) => report[key]?.[statistic] ?? null,
      }),
    ),
  ),
  { name: "Requests per second", unit: "number", better: "higher", of: (report) => report.throughput.requests },
  { name: "Output tokens per second", unit: "number", better: "higher", of: (run) => run.throughput.outputTokens },
  { name: "Cache hit rate", unit: "share", better: "higher", of: (report) => report.cacheHitRate },
  { name: "Prompt tokens", unit: "number", of: (report) => report.tokens.prompt },
  { name: "Output tokens", unit: "number", of: (report) => report.tokens.output },
  { name: "Requests failed", unit: "number", better: "lower", of: (report) => report.requests.failed },
];

export function compareReports(reports: readonly Report[]): Comparison {
  if (reports.length < 1 || reports.length > MAX_COMPARED) {
    throw invalid("the number of reports", `must be from 1 to ${MAX_COMPARED}`, reports.length);
  }
  const labels = reports.map(({ label }, index) =>
    reports.filter((other) => other.label === label).length > 1 ? `${label} #${index + 1}` : label,
  );
  const metrics = METRICS.map(({ of, ...metric }) => {
    const values = reports.map(of);
    const [base] = values;
    return { ...metric, values, ratios: values.map((value) => (base && value !== null ? value / base : null)) };
  });
  return { labels, metrics, caveats: caveatsOfAll(reports, labels) };
}

/** A caveat that holds for every run is given once. */
function caveatsOfAll(reports: readonly Report[], labels: readonly string[]): string[] {
  const workOf = ({ workload, load }: Report): unknown => [workload, { ...load, timeoutMs: 0 }];
  const lists = reports.map((report) => [
    ...caveats(report),
    ...(isDeepStrictEqual(workOf(report), workOf(reports[0]!)) ? [] : ["Its workload or load is not the first run's."]),
  ]);
  const common = lists[0]!.filter((caveat) => lists.every((list) => list.includes(caveat)));
  const own = lists.flatMap((list, index) =>
    list.filter((caveat) => !common.includes(caveat)).map((caveat) => `${labels[index]}: ${caveat}`),
  );
  return [...common, ...own];
}

export function formatValue({ unit, values }: ComparedMetric, run: number): string {
  const value = values[run] ?? null;
  if (value === null) return unit === "share" ? formatShare(null) : "-";
  return FORMATS[unit](value);
}

/** Empty for the first run, and where there is no ratio. */
export function formatRatio({ ratios }: ComparedMetric, run: number): string {
  const ratio = ratios[run] ?? null;
  if (run === 0 || ratio === null) return "";
  return `${ratio > 0 && ratio < 0.1 ? ratio.toPrecision(2) : ratio.toFixed(2)}x`;
}

import { type Metric as PrometheusMetric, Registry } from "prom-client";
import { type Distribution, LATENCY_BOUNDS } from "./distribution.js";

/** Each label must have a small, fixed set of values. */
export type Labels = Record<string, string>;

/** Counts that their owner keeps, read at each scrape. A name that ends in `_total` is a counter. */
export interface Metric {
  name: string;
  help: string;
  read(): number | Iterable<[Labels, number | Distribution]>;
}

interface Series {
  metricName?: string;
  labels: Labels;
  value: number;
}

/** Prometheus's text format. `common` labels go on every series that does not have its own. */
export async function renderMetrics(metrics: readonly Metric[], common: Labels = {}): Promise<string> {
  const registry = new Registry();
  for (const { name, help, read } of metrics) {
    const reading = read();
    const samples: [Labels, number | Distribution][] = typeof reading === "number" ? [[{}, reading]] : [...reading];
    const type = name.endsWith("_total") ? "counter" : typeof samples[0]?.[1] === "object" ? "histogram" : "gauge";
    const values = samples.flatMap(([labels, value]) => seriesOf(name, { ...common, ...labels }, value));
    if (values.length === 0) continue;
    registry.registerMetric({ name, get: () => ({ name, help, type, values }) } as unknown as PrometheusMetric);
  }
  return registry.metrics();
}

export const METRICS_CONTENT_TYPE = Registry.PROMETHEUS_CONTENT_TYPE;

function seriesOf(name: string, labels: Labels, value: number | Distribution): Series[] {
  if (typeof value === "number") return [{ labels, value }];
  let count = 0;
  const buckets = Array.from(value.counts, (inBucket, index) => {
    count += inBucket;
    const le = String(LATENCY_BOUNDS[index] ?? "+Inf");
    return { metricName: `${name}_bucket`, labels: { ...labels, le }, value: count };
  });
  return [
    ...buckets,
    { metricName: `${name}_sum`, labels, value: value.sum },
    { metricName: `${name}_count`, labels, value: count },
  ];
}

/** One series for each entry of a table of counts. */
export function labelled(label: string, counts: Record<string, number>, others: Labels = {}): [Labels, number][] {
  return Object.entries(counts).map(([value, count]) => [{ ...others, [label]: value }, count]);
}

export const PROCESS_METRICS: Metric[] = [
  {
    name: "process_cpu_seconds_total",
    help: "CPU time of the process, on all its threads.",
    read() {
      const { user, system } = process.cpuUsage();
      return (user + system) / 1e6;
    },
  },
  { name: "process_resident_memory_bytes", help: "Resident memory.", read: () => process.memoryUsage.rss() },
];

/** Metrics that each show one of a role's `stats`, for as long as it has that one. */
export function metricsOfStats(
  stats: () => Record<string, number>,
  rows: readonly [key: string, name: string, help: string][],
): Metric[] {
  return rows.map(([key, name, help]) => ({ name, help, read: () => stats()[key] ?? [] }));
}

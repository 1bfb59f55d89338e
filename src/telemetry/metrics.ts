import { Counter, Gauge, Registry } from "prom-client";

/** A count that its owner keeps, read at each scrape. A name that ends in `_total` is a counter. */
export interface Metric {
  name: string;
  help: string;
  read(): number;
}

export function createMetricsRegistry(metrics: readonly Metric[]): Registry {
  const registry = new Registry();
  for (const { name, help, read } of metrics) {
    const Kind = name.endsWith("_total") ? Counter : Gauge;
    const metric: Counter | Gauge = new Kind({
      name,
      help,
      registers: [registry],
      collect() {
        metric.reset();
        metric.inc(read());
      },
    });
  }
  return registry;
}

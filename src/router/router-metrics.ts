import { labelled, type Metric } from "../telemetry/metrics.js";
import type { ModelCatalog } from "./model-catalog.js";
import type { WorkerPool } from "./worker-pool.js";

export function routerMetrics(catalog: ModelCatalog): Metric[] {
  const byModel = (name: string, help: string, count: (pool: WorkerPool) => number): Metric => ({
    name,
    help,
    read() {
      const totals: Record<string, number> = Object.create(null);
      for (const pool of catalog.pools) totals[pool.card.name] = (totals[pool.card.name] ?? 0) + count(pool);
      return labelled("model", totals);
    },
  });
  return [
    byModel("stator_router_ready_workers", "Workers that this router can reach.", ({ ready }) => ready.length),
    byModel(
      "stator_router_set_aside_workers",
      "Workers that are avoided as hung, failing or slow.",
      ({ members }) => members.filter(({ setAside, state }) => setAside && state === "ready").length,
    ),
    byModel("stator_router_bookings", "Requests booked on workers.", ({ router }) => router.bookings),
    byModel(
      "stator_router_indexed_blocks",
      "Distinct blocks in the prefix index.",
      ({ router }) => router.view.index.size,
    ),
    { name: "stator_router_models", help: "Models that can be served now.", read: () => catalog.models.length },
  ];
}

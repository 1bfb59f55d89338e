import { resolveOptions } from "../cli/options/option-spec.js";
import { WORKER_OPTIONS } from "../cli/options/options.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { requireFit, type Workers } from "../worker/engines/footprint.js";
import { ENGINES } from "../worker/engines/table.js";
import type { MeshPlan } from "./plan.js";
import { enginesOf } from "./resources.js";

/** Refuses a mesh whose workers cannot all be on this host. Each of them checks only itself. */
export async function checkFit({ children }: MeshPlan): Promise<void> {
  const workers: Workers[] = [];
  for (const replica of children.filter(({ index, values }) => index === 0 && values.engine)) {
    const values = resolveOptions(WORKER_OPTIONS, replica.values, {});
    const count = replica.service.replicas * enginesOf(replica);
    const footprint = count > 0 && (await ENGINES[values.engine].footprint?.(values, createProgressDisplay()));
    if (footprint) workers.push({ footprint, count });
  }
  await requireFit(workers);
}

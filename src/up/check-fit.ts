import { resolveOptions, type Values } from "../cli/options/option-spec.js";
import { WORKER_OPTIONS } from "../cli/options/options.js";
import { messageOf } from "../common/stator-error.js";
import { openCheckpoint } from "../model/checkpoint.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { type Footprint, requireFit, type Workers } from "../worker/engines/footprint.js";
import { ENGINES } from "../worker/engines/table.js";
import { inService, type ServiceDeclaration } from "./declaration.js";
import type { MeshPlan } from "./plan.js";
import { enginesOf } from "./resources.js";

interface WorkerService {
  service: ServiceDeclaration;
  values: Values<typeof WORKER_OPTIONS>;
  count: number;
}

/** Refuses a mesh whose workers cannot all be on this host. Each of them checks only itself. */
export async function checkFit(plan: MeshPlan): Promise<void> {
  const workers: Workers[] = [];
  for (const each of servicesWithWeights(plan)) workers.push({ footprint: await footprintOf(each), count: each.count });
  await requireFit(workers);
}

/** Refuses a model that Stator cannot run. The plan may be for another host, so one that is out of reach may pass. */
export async function checkModels(plan: MeshPlan, warn: (message: string) => void): Promise<void> {
  for (const each of servicesWithWeights(plan)) {
    await openCheckpoint(each.values.model, { weights: false, onProgress: createProgressDisplay() }).then(
      () => footprintOf(each),
      (error) => warn(`the model of the service ${each.service.name} was not checked: ${messageOf(error)}`),
    );
  }
}

function servicesWithWeights({ children }: MeshPlan): WorkerService[] {
  return children
    .filter(({ index, values }) => index === 0 && values.engine)
    .map((replica) => ({
      service: replica.service,
      values: resolveOptions(WORKER_OPTIONS, replica.values, {}),
      count: replica.service.replicas * enginesOf(replica),
    }))
    .filter(({ values, count }) => count > 0 && ENGINES[values.engine].footprint);
}

function footprintOf({ service, values }: WorkerService): Promise<Footprint> {
  return ENGINES[values.engine].footprint!(values, createProgressDisplay()).catch((error) => {
    throw inService(service, error);
  });
}

import { resolveOptions, type Values } from "../cli/options/option-spec.js";
import { WORKER_OPTIONS } from "../cli/options/options.js";
import type { ProgressListener } from "../common/progress.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { checkHasWeights, openCheckpoint } from "../model/checkpoint.js";
import { UnusableModel } from "../model/hub/checkpoint-files.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { requireFit, type Workers } from "../worker/engines/footprint.js";
import { ENGINES } from "../worker/engines/table.js";
import { inService, type ServiceDeclaration } from "./declaration.js";
import type { MeshPlan } from "./plan.js";
import { firstCountOf } from "./ranges.js";
import { enginesOf } from "./resources.js";

interface WorkerService {
  service: ServiceDeclaration;
  values: Values<typeof WORKER_OPTIONS>;
  count: number;
}

/** Refuses a mesh whose workers cannot all be on this host. Each of them checks only itself. */
export async function checkFit(plan: MeshPlan): Promise<void> {
  const workers: Workers[] = [];
  for (const { service, values, count } of servicesWithWeights(plan).filter((each) => each.count > 0)) {
    const footprint = await ENGINES[values.engine].footprint!(values, createProgressDisplay()).catch((error) => {
      throw inService(service, error);
    });
    workers.push({ footprint, count });
  }
  await requireFit(workers);
}

/** Refuses a model that Stator cannot run. The plan may be for another host, so one that the hub does not give passes. */
export async function checkModels(plan: Pick<MeshPlan, "children">, warn: (message: string) => void): Promise<void> {
  const services = servicesWithWeights(plan);
  const onProgress = createProgressDisplay();
  // All at once, so that a hub that does not answer is waited for only once.
  const results = await Promise.allSettled(services.map(({ values }) => checkModel(values, onProgress)));
  for (const [at, result] of results.entries()) {
    const { service } = services[at]!;
    if (result.status === "rejected") throw inService(service, result.reason);
    if (result.value) warn(`the model of the service ${service.name} was not checked: ${result.value}`);
  }
}

/** Gives the reason if the model is out of reach. */
async function checkModel(values: WorkerService["values"], onProgress: ProgressListener): Promise<string | undefined> {
  const checkpoint = await openCheckpoint(values.model, { weights: false, patience: "brief", onProgress }).catch(
    (error) => {
      if (error instanceof UnusableModel || StatorError.from(error).code === Code.InvalidArgument) throw error;
      return messageOf(error);
    },
  );
  if (typeof checkpoint === "string") return checkpoint;
  await ENGINES[values.engine].footprint!(values, onProgress);
  await checkHasWeights(checkpoint);
  return undefined;
}

function servicesWithWeights({ children }: Pick<MeshPlan, "children">): WorkerService[] {
  return children
    .filter((replica) => replica.index === 0 && replica.values.engine && enginesOf(replica) > 0)
    .map((replica) => ({
      service: replica.service,
      values: resolveOptions(WORKER_OPTIONS, replica.values, {}),
      count: firstCountOf(replica.service) * enginesOf(replica),
    }))
    .filter(({ values }) => ENGINES[values.engine].footprint);
}

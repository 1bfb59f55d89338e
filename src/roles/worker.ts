import { availableParallelism } from "node:os";
import {
  DATA_PARALLEL_OPTIONS,
  gpusOfRanks,
  RANK_OPTION,
  type RankLayout,
  rankLayoutOf,
} from "../cli/options/data-parallel.js";
import { REMOTE_PREFILL_OPTIONS, remotePrefillOf } from "../cli/options/disaggregation.js";
import { engineAddressOf, impliedByModel, launchOptionsOf } from "../cli/options/engine-options.js";
import { environmentWithout, toFlags, toSecretVariables, type Values } from "../cli/options/option-spec.js";
import { SERVER_OPTIONS, WORKER_OPTIONS, WORKER_PLACE_OPTIONS } from "../cli/options/options.js";
import { TIER_OPTIONS } from "../cli/options/tier-options.js";
import { hostOf } from "../common/address.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import { Supervisor } from "../supervisor/supervisor.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { requireFit } from "../worker/engines/footprint.js";
import { ENGINES } from "../worker/engines/table.js";
import { Worker, type WorkerOptions } from "../worker/worker.js";
import { runModelServer, shareOfCores } from "./model-server.js";
import { runRanks } from "./run-ranks.js";
import { endpointOf, listenOptions, withMesh } from "./server-setup.js";

export const WORKER_COMMAND_OPTIONS = {
  ...WORKER_OPTIONS,
  ...WORKER_PLACE_OPTIONS,
  ...TIER_OPTIONS,
  ...REMOTE_PREFILL_OPTIONS,
  ...DATA_PARALLEL_OPTIONS,
  ...RANK_OPTION,
  ...SERVER_OPTIONS,
};
type WorkerValues = Values<typeof WORKER_COMMAND_OPTIONS>;

const ROLES = { worker: Role.WORKER, prefill: Role.PREFILL, decode: Role.DECODE };

export function workerOptionsOf(given: WorkerValues): WorkerOptions {
  const values = { ...given, ...impliedByModel(given) };
  const { role, dataParallelRank: rank } = values;
  return {
    ...values,
    endpoint: endpointOf(values, role === "prefill" ? "prefill" : "backend"),
    outside: engineAddressOf(values),
    launch: launchOptionsOf(values),
    ...shareOfCores(values),
    maxThreads: values.maxThreads ?? values.threads ?? availableParallelism(),
    favoursDecoding: role === "decode",
    listen: { ...listenOptions(values, 0), role: ROLES[role] },
    dataParallel: rank === undefined ? undefined : { size: values.dataParallelSize, rank },
    remotePrefill: role === "prefill" ? undefined : remotePrefillOf(values),
  };
}

export async function runWorker(values: WorkerValues): Promise<void> {
  const options = workerOptionsOf(values);
  const layout = options.dataParallel ? undefined : rankLayoutOf(values);
  await withMesh(values.role, { ...values, endpoint: options.endpoint }, async (mesh) => {
    if (!values.consul && !values.join && !process.env.CONSUL_HTTP_ADDR && layout?.isHead !== false) {
      mesh.logger.warn({}, "no gateway will find this worker: give --join HOST:PORT or --consul URL");
    }
    if (layout) await runDataParallel(mesh, values, options, layout);
    else await runModelServer(await Worker.listen(mesh, { ...options, onProgress: createProgressDisplay() }));
  });
}

async function runDataParallel(
  mesh: Mesh,
  values: WorkerValues,
  worker: WorkerOptions,
  layout: RankLayout,
): Promise<void> {
  const count = layout.localRanks.length;
  const footprint = count > 1 && (await ENGINES[worker.engine].footprint?.(worker, createProgressDisplay()));
  if (footprint) await requireFit([{ footprint, count }]);
  const environment = {
    ...environmentWithout(WORKER_COMMAND_OPTIONS),
    ...toSecretVariables(WORKER_COMMAND_OPTIONS, values),
    // Ranks get their certificates from the same agents.
    ...(values.consul && { CONSUL_HTTP_ADDR: values.consul }),
  };
  const supervisor = new Supervisor(environment, mesh.logger);
  const gpus = values.device === "cuda" ? gpusOfRanks(count, process.env.CUDA_VISIBLE_DEVICES) : undefined;
  const shared = {
    ...values,
    // A rank registers with its head, by --join, and not with Consul.
    consul: undefined,
    advertise: values.advertise && hostOf(values.advertise),
    workersOnHost: values.workersOnHost * layout.localRanks.length,
    workersOnGpu: gpus && (values.workersOnGpu ?? 1) * Math.ceil(count / new Set(gpus).size),
  };
  return runRanks(mesh, supervisor, {
    ...layout,
    worker,
    gpus,
    size: values.dataParallelSize,
    drainTimeoutMs: values.drainTimeout * 1000,
    argsOf: (dataParallelRank, join) => {
      // Fixed ports count up from the head's own.
      const portAfter = (port = 0): number => port && port + 1 + dataParallelRank;
      const ports = {
        meshPort: portAfter(values.meshPort),
        kvTransferPort: portAfter(values.kvTransferPort),
        metricsPort: values.metricsPort && portAfter(values.metricsPort),
      };
      return ["worker", ...toFlags(WORKER_COMMAND_OPTIONS, { ...shared, ...ports, dataParallelRank, join })];
    },
  });
}

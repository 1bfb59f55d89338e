import { availableParallelism } from "node:os";
import { hostOf } from "../../common/address.js";
import { formatEndpoint, parseEndpoint } from "../../discovery/endpoint.js";
import { Role } from "../../gen/stator/v1/register_pb.js";
import type { Mesh } from "../../mesh/mesh.js";
import { Worker, type WorkerOptions } from "../../worker/worker.js";
import { DATA_PARALLEL_OPTIONS, RANK_OPTION, type RankLayout, rankLayoutOf } from "../data-parallel.js";
import { REMOTE_PREFILL_OPTIONS, remotePrefillOf } from "../disaggregation.js";
import { environmentWithout, toFlags, type Values } from "../option-spec.js";
import { SERVER_OPTIONS, WORKER_OPTIONS, WORKER_PLACE_OPTIONS } from "../options.js";
import { createProgressDisplay } from "../progress-display.js";
import { runRanks } from "../run-ranks.js";
import { connectAs, listenOptions, namespaceOf } from "../server-setup.js";
import { exitNow, onStopSignal } from "../stop-signals.js";
import { Supervisor, supervised } from "../supervisor.js";

export const WORKER_COMMAND_OPTIONS = {
  ...WORKER_OPTIONS,
  ...WORKER_PLACE_OPTIONS,
  ...REMOTE_PREFILL_OPTIONS,
  ...DATA_PARALLEL_OPTIONS,
  ...RANK_OPTION,
  ...SERVER_OPTIONS,
};
type WorkerValues = Values<typeof WORKER_COMMAND_OPTIONS>;

const ROLES = { worker: Role.WORKER, prefill: Role.PREFILL, decode: Role.DECODE };

export function endpointOf(values: Pick<WorkerValues, "endpoint" | "namespace"> & { role?: string }): string {
  const component = values.role === "prefill" ? "prefill" : "backend";
  return formatEndpoint(parseEndpoint(values.endpoint ?? `${namespaceOf(values)}.${component}.generate`));
}

export function workerOptionsOf(values: WorkerValues): WorkerOptions {
  const { role, workersOnHost, dataParallelRank: rank } = values;
  const cores = availableParallelism();
  const threads = values.threads ?? Math.max(1, Math.floor(cores / workersOnHost));
  return {
    ...values,
    endpoint: endpointOf(values),
    threads,
    favoursDecoding: role === "decode",
    spin: threads * workersOnHost <= cores,
    listen: { ...listenOptions(values, 0), role: ROLES[role] },
    dataParallel: rank === undefined ? undefined : { size: values.dataParallelSize, rank },
    remotePrefill: role === "prefill" ? undefined : remotePrefillOf(values, role === "decode"),
  };
}

export async function runWorker(values: WorkerValues): Promise<void> {
  const options = workerOptionsOf(values);
  const layout = options.dataParallel ? undefined : rankLayoutOf(values);
  const mesh = connectAs("worker", values);
  if (!values.consul && !values.join && !process.env.CONSUL_HTTP_ADDR && layout?.isHead !== false) {
    mesh.logger.warn({}, "no gateway will find this worker: give --join HOST:PORT or --consul URL");
  }
  try {
    await (layout ? runDataParallel(mesh, values, options, layout) : runEngine(mesh, options));
  } finally {
    await mesh.close();
  }
}

async function runEngine(mesh: Mesh, options: WorkerOptions): Promise<void> {
  const worker = await Worker.listen(mesh, { ...options, onProgress: createProgressDisplay() });
  const { service } = worker;
  onStopSignal(() => void service.drain());
  supervised.onDrain((timeoutMs) => void service.drain(timeoutMs));
  // A download or a conversion can be dropped at any point, and nothing else is running yet.
  void service.draining.then(() => worker.loading && exitNow());
  await worker.run(() => void supervised.tell({ kind: "started" }));
}

function runDataParallel(mesh: Mesh, values: WorkerValues, worker: WorkerOptions, layout: RankLayout): Promise<void> {
  const supervisor = new Supervisor(environmentWithout(WORKER_COMMAND_OPTIONS), mesh.logger);
  const shared = {
    ...values,
    // A rank's registry is its head, and its ports are its own.
    consul: undefined,
    advertise: values.advertise && hostOf(values.advertise),
    meshPort: 0,
    kvTransferPort: 0,
    workersOnHost: values.workersOnHost * layout.localRanks.length,
  };
  return runRanks(mesh, supervisor, {
    ...layout,
    worker,
    size: values.dataParallelSize,
    drainTimeoutMs: values.drainTimeout * 1000,
    argsOf: (dataParallelRank, join) => [
      "worker",
      ...toFlags(WORKER_COMMAND_OPTIONS, { ...shared, dataParallelRank, join }),
    ],
  });
}

import { availableParallelism } from "node:os";
import { formatEndpoint, parseEndpoint } from "../../discovery/endpoint.js";
import { Role } from "../../gen/stator/v1/register_pb.js";
import { Worker, type WorkerOptions } from "../../worker/worker.js";
import { REMOTE_PREFILL_OPTIONS, remotePrefillOf } from "../disaggregation.js";
import type { Values } from "../option-spec.js";
import { SERVER_OPTIONS, WORKER_OPTIONS, WORKER_PLACE_OPTIONS } from "../options.js";
import { createProgressDisplay } from "../progress-display.js";
import { connectAs, listenOptions, namespaceOf } from "../server-setup.js";
import { exitNow, onStopSignal } from "../stop-signals.js";
import { supervised } from "../supervisor.js";

export const WORKER_COMMAND_OPTIONS = {
  ...WORKER_OPTIONS,
  ...WORKER_PLACE_OPTIONS,
  ...REMOTE_PREFILL_OPTIONS,
  ...SERVER_OPTIONS,
};
type WorkerValues = Values<typeof WORKER_COMMAND_OPTIONS>;

const ROLES = { worker: Role.WORKER, prefill: Role.PREFILL, decode: Role.DECODE };

export function endpointOf(values: Pick<WorkerValues, "endpoint" | "namespace"> & { role?: string }): string {
  const component = values.role === "prefill" ? "prefill" : "backend";
  return formatEndpoint(parseEndpoint(values.endpoint ?? `${namespaceOf(values)}.${component}.generate`));
}

export function workerOptionsOf(values: WorkerValues): WorkerOptions {
  const { role, workersOnHost } = values;
  const cores = availableParallelism();
  const threads = values.threads ?? Math.max(1, Math.floor(cores / workersOnHost));
  return {
    ...values,
    endpoint: endpointOf(values),
    threads,
    spin: threads * workersOnHost <= cores,
    listen: { ...listenOptions(values, 0), role: ROLES[role] },
    remotePrefill: role === "prefill" ? undefined : remotePrefillOf(values, role === "decode"),
  };
}

export async function runWorker(values: WorkerValues): Promise<void> {
  const options = { ...workerOptionsOf(values), onProgress: createProgressDisplay() };
  const mesh = connectAs("worker", values);
  if (!values.consul && !values.join && !process.env.CONSUL_HTTP_ADDR) {
    mesh.logger.warn({}, "no gateway will find this worker: give --join HOST:PORT or --consul URL");
  }
  const worker = await Worker.listen(mesh, options);
  const { service } = worker;
  onStopSignal(() => void service.drain());
  supervised.onDrain((timeoutMs) => void service.drain(timeoutMs));
  // A download or a conversion can be dropped at any point, and nothing else is running yet.
  void service.draining.then(() => worker.loading && exitNow());
  try {
    await worker.run(() => void supervised.tell({ kind: "started" }));
  } finally {
    await mesh.close();
  }
}

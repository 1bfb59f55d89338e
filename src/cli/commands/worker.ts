import { availableParallelism } from "node:os";
import { formatEndpoint, parseEndpoint } from "../../discovery/endpoint.js";
import { Worker } from "../../worker/worker.js";
import type { Values } from "../option-spec.js";
import { SERVER_OPTIONS, WORKER_OPTIONS, WORKER_SHARE_OPTION } from "../options.js";
import { createProgressDisplay } from "../progress-display.js";
import { connectAs, listenOptions, namespaceOf } from "../server-setup.js";
import { exitNow, onStopSignal } from "../stop-signals.js";
import { supervised } from "../supervisor.js";

export const WORKER_COMMAND_OPTIONS = { ...WORKER_OPTIONS, ...WORKER_SHARE_OPTION, ...SERVER_OPTIONS };

export function endpointOf(values: { endpoint: string | undefined; namespace: string | undefined }): string {
  return formatEndpoint(parseEndpoint(values.endpoint ?? `${namespaceOf(values)}.backend.generate`));
}

export async function runWorker(values: Values<typeof WORKER_COMMAND_OPTIONS>): Promise<void> {
  const endpoint = endpointOf(values);
  const cores = availableParallelism();
  const threads = values.threads ?? Math.max(1, Math.floor(cores / values.workersOnHost));
  const mesh = connectAs("worker", values);
  if (!values.consul && !values.join && !process.env.CONSUL_HTTP_ADDR) {
    mesh.logger.warn({}, "no gateway will find this worker: give --join HOST:PORT or --consul URL");
  }
  const worker = await Worker.listen(mesh, {
    ...values,
    endpoint,
    threads,
    spin: threads * values.workersOnHost <= cores,
    listen: listenOptions(values, 0),
    onProgress: createProgressDisplay(),
  });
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

import { lacksPython, PYTHON } from "../../support/python.js";
import { MODEL, StatorProcess } from "../../support/stator-process.js";
import { buildExample } from "./build-example.js";

export const lacksPythonWorker = () => lacksPython("grpc", "grpc_tools", "grpc_health", "torch", "transformers");

/**
 * Starts examples/python/worker.py on the real model in f32, joined to a gateway's mesh port. It resolves once the
 * worker has registered, which is a moment before gateways find it ready. `killAll` ends it.
 */
export async function spawnPythonWorker(meshAddress: string, args: string[] = []) {
  const { folder, remove } = await buildExample("python");
  const worker = new StatorProcess(["--join", meshAddress, "--model", MODEL, "--dtype=float32", ...args], {
    command: [PYTHON, "worker.py"],
    cwd: folder,
    // The global set-up has fetched the model.
    env: { OMP_NUM_THREADS: "1", HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" },
  });
  void worker.exited.then(remove);
  const [, id, address] = await worker.waitFor(/(\S+) serves \S+ at (\S+)\n/);
  return Object.assign(worker, { id, address });
}

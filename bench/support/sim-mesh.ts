import { fileURLToPath } from "node:url";
import type { MeshStatus } from "../../src/mesh/mesh-status.js";
import { type Processes, type Server, until, untilServed } from "./processes.js";
import { STATOR } from "./with-mesh.js";

const SIM_WORKERS = fileURLToPath(new URL("sim-workers.ts", import.meta.url));

export interface SimMesh {
  model: string;
  workers: number;
  blockSize: number;
  cacheTokens: number;
  /** Below 1, slower than the simulated engine's own timing. */
  speedup: number;
  /** The gateway's public port. Its mesh port is the next. */
  port: number;
  /** For the gateway's Node. */
  nodeFlags?: string[];
  /** Another build's dist/cli/main.js, to run the gateway from. */
  entry?: string | undefined;
}

/** A gateway with its default settings, over simulated workers in one process. */
export async function startSimMesh(processes: Processes, mesh: SimMesh): Promise<Server> {
  const gateway = await spawnGateway(processes, mesh);
  await addSimWorkers(processes, mesh, mesh.workers);
  await untilServed(gateway.url);
  return gateway;
}

/** From the last build, and logging only warnings. */
export async function spawnGateway(processes: Processes, mesh: SimMesh, flags: string[] = []): Promise<Server> {
  const { port, nodeFlags = [], entry = STATOR } = mesh;
  const options = [`--port=${port}`, `--mesh-port=${port + 1}`, "--log-level=warn", ...flags];
  const pid = processes.start(process.execPath, [...nodeFlags, entry, "gateway", ...options]);
  const url = `http://127.0.0.1:${port}`;
  await until("the gateway's start", async () => (await fetch(`${url}/live`)).ok);
  return { url, pid };
}

/** Starts `mesh.workers` more in a process of their own, and gives its id once `total` are ready. */
export async function addSimWorkers(processes: Processes, mesh: SimMesh, total: number): Promise<number> {
  const { model, workers, blockSize, port } = mesh;
  const url = `http://127.0.0.1:${port}`;
  const sizes = { blockSize, kvCacheTokens: mesh.cacheTokens, maxBatchSize: 256, prefillChunk: 8192 };
  const options = {
    model,
    servedModelName: "bench",
    join: `127.0.0.1:${port + 1}`,
    simSpeedup: mesh.speedup,
    ...sizes,
  };
  const pid = processes.start(process.execPath, [
    ...process.execArgv,
    SIM_WORKERS,
    String(workers),
    JSON.stringify(options),
  ]);
  await untilReady(url, total);
  return pid;
}

export function untilReady(url: string, total: number): Promise<void> {
  return until("the workers' start", async () => {
    const { instances } = (await (await fetch(`${url}/v1/mesh`)).json()) as MeshStatus;
    return instances.filter(({ state }) => state === "ready").length === total;
  });
}

import type { RankLayout } from "../cli/options/data-parallel.js";
import { formatAddress, isWildcard } from "../common/address.js";
import { messageOf } from "../common/stator-error.js";
import type { Mesh } from "../mesh/mesh.js";
import { onDrainRequest, type Supervisor, supervised } from "../supervisor/supervisor.js";
import { DataParallelHead } from "../worker/data-parallel-head.js";
import type { WorkerOptions } from "../worker/worker.js";

export interface RankPlan extends RankLayout {
  size: number;
  worker: WorkerOptions;
  drainTimeoutMs: number;
  /** On CUDA, the GPU of each of `localRanks`. */
  gpus?: string[] | undefined;
  /** The command line of one rank's process. */
  argsOf(rank: number, handshakeAddress: string): string[];
}

/** Runs this host's ranks as child processes, and the head if it is here. */
export async function runRanks(mesh: Mesh, supervisor: Supervisor, plan: RankPlan): Promise<void> {
  const running = plan.isHead ? runHead(mesh, supervisor, plan) : runHeadless(supervisor, plan);
  await running.finally(() => supervisor.stop(plan.drainTimeoutMs));
}

async function runHead(mesh: Mesh, supervisor: Supervisor, plan: RankPlan): Promise<void> {
  const { endpoint, listen, servedModelName, model } = plan.worker;
  const dialled = plan.handshake ?? { host: "127.0.0.1", port: 0 };
  const handshake = { ...dialled, host: plan.handshake && isWildcard(listen.host!) ? listen.host! : dialled.host };
  const head = await DataParallelHead.listen(mesh, { endpoint, listen, size: plan.size, handshake });
  const { service } = head;
  onDrainRequest((timeoutMs) => service.drain(timeoutMs));
  void service.draining.then(() => supervisor.stopRestarting());
  const address = formatAddress({ ...dialled, port: head.handshakePort });
  mesh.logger.info({ address: service.address, ranks: address }, `${service.id} heads ${plan.size} ranks`);
  try {
    await Promise.race([startRanks(supervisor, plan, address), service.closed]);
  } catch (error) {
    await service.fail(servedModelName ?? model, messageOf(error));
    throw error;
  }
  await service.closed;
}

/** Ends when its ranks have, as they do when the head is drained. */
async function runHeadless(supervisor: Supervisor, plan: RankPlan): Promise<void> {
  onDrainRequest((timeoutMs = plan.drainTimeoutMs) => supervisor.stop(timeoutMs));
  await Promise.race([startRanks(supervisor, plan, formatAddress(plan.handshake!)), supervisor.ended()]);
  await supervisor.ended();
}

async function startRanks(supervisor: Supervisor, plan: RankPlan, handshakeAddress: string): Promise<void> {
  const start = (rank: number, index: number): Promise<void> =>
    supervisor.run(plan.argsOf(rank, handshakeAddress), plan.gpus && { CUDA_VISIBLE_DEVICES: plan.gpus[index] })
      .started;
  await Promise.all(plan.localRanks.map(start));
  await supervised.tell({ kind: "started" });
}

import { availableParallelism } from "node:os";
import { keepMarksForLife } from "../common/use-mark.js";
import type { Service } from "../mesh/service.js";
import { exitNow } from "../supervisor/stop-signals.js";
import { onDrainRequest, supervised } from "../supervisor/supervisor.js";

/** A role whose port is open, and which has yet to load what it serves. */
export interface ModelServer {
  service: Service;
  readonly loading: boolean;
  run(onListed: () => void): Promise<void>;
}

/** Runs it until a signal, its supervisor or `stator drain` has drained it. */
export function runModelServer(server: ModelServer): Promise<void> {
  const { service } = server;
  keepMarksForLife();
  onDrainRequest((timeoutMs) => service.drain(timeoutMs));
  // A download or a conversion can be dropped at any point, and nothing else is running yet.
  void service.draining.then(() => server.loading && exitNow());
  return server.run(() => void supervised.tell({ kind: "started" }));
}

export function shareOfCores(values: { threads: number | undefined; workersOnHost: number }): {
  threads: number;
  spin: boolean;
} {
  const cores = availableParallelism();
  const threads = values.threads ?? Math.max(1, Math.floor(cores / values.workersOnHost));
  return { threads, spin: threads * values.workersOnHost <= cores };
}

import { spawnSync } from "node:child_process";
import { splitList } from "../common/comma-list.js";
import { ENGINES } from "../worker/engines/table.js";
import type { Replica } from "./replica.js";

export function launchesOnGpu({ values: { launch, engine } }: Replica): boolean {
  return launch === true && ENGINES[engine!].usesGpu === true;
}

/** Deals the host's GPUs to the launched servers of a mesh in which no service names any. Each would take the first. */
export function spreadOverGpus(replicas: readonly Replica[], visible: string | undefined): void {
  const servers = replicas.filter(launchesOnGpu);
  if (servers.length < 2 || replicas.some(({ service }) => service.gpu !== undefined)) return;
  const ids = visible === undefined ? installedGpus() : splitList(visible);
  const each = Math.max(1, Math.floor(ids.length / servers.length));
  for (const [index, { variables }] of ids.length > 0 ? servers.entries() : []) {
    const first = (index * each) % ids.length;
    variables.CUDA_VISIBLE_DEVICES = ids.slice(first, first + each).join(",");
  }
}

function installedGpus(): string[] {
  const { stdout } = spawnSync("nvidia-smi", ["--query-gpu=index", "--format=csv,noheader"], { encoding: "utf8" });
  return stdout?.match(/^\d+$/gm) ?? [];
}

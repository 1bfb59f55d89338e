import { type DiskUse, formatBytes, type MemoryLimit, memoryLimit, requireDisk } from "../../common/capacity.js";
import { Code, StatorError } from "../../common/stator-error.js";

/** The least that an engine takes of its host, so that what is refused for it could not have run. */
export interface Footprint {
  /** Such as "Qwen/Qwen3-0.6B in q8". */
  name: string;
  weightBytes: number;
  /** Whether all workers of this name have one copy of the weights. */
  sharesWeights?: boolean;
  /** Of a cache whose size was asked for, once it is full. A default one is made to fit. */
  cacheBytes: number;
  /** What is still to be downloaded and converted. */
  disk: DiskUse[];
}

/** Workers of one kind. Each has its own cache in memory, and they share the files. */
export interface Workers {
  footprint: Footprint;
  count: number;
}

/** In bytes, of weights and caches. */
export function memoryOf(workers: readonly Workers[]): number {
  const shared = new Map<string, number>();
  let total = 0;
  for (const {
    footprint: { name, weightBytes, sharesWeights, cacheBytes },
    count,
  } of workers) {
    if (sharesWeights) shared.set(name, Math.max(weightBytes, shared.get(name) ?? 0));
    total += count * (cacheBytes + (sharesWeights ? 0 : weightBytes));
  }
  for (const bytes of shared.values()) total += bytes;
  return total;
}

/** Refuses workers that this host cannot hold all at once. */
export async function requireFit(workers: readonly Workers[], limit: MemoryLimit = memoryLimit()): Promise<void> {
  const total = memoryOf(workers);
  if (total > limit.bytes) throw tooLarge(workers, total, limit);
  const uses = workers.flatMap(({ footprint }) => footprint.disk);
  await requireDisk([...new Map(uses.map((use) => [`${use.purpose} ${use.folder}`, use])).values()]);
}

function tooLarge(all: readonly Workers[], total: number, { bytes, isContainer }: MemoryLimit): StatorError {
  const workers = all.filter(({ footprint }) => footprint.weightBytes + footprint.cacheBytes > 0);
  const parts = workers.map(({ footprint: { name, weightBytes, sharesWeights, cacheBytes }, count }) => {
    const sizes = [
      weightBytes > 0 && `${formatBytes(weightBytes)} of ${sharesWeights && count > 1 ? "shared " : ""}weights`,
      cacheBytes > 0 && `${formatBytes(cacheBytes)} of KV cache`,
    ];
    return `${sizes.filter(Boolean).join(" and ")} for ${count > 1 ? `each of ${count} workers of ` : ""}${name}`;
  });
  const changes = [
    (workers.length > 1 || workers[0]!.count > 1) && "fewer workers",
    workers.some(({ footprint }) => footprint.cacheBytes > 0) && "a smaller --kv-cache-memory or --kv-cache-tokens",
    "a smaller --model or --precision",
    isContainer && "a higher memory limit",
  ];
  return new StatorError(
    Code.ResourceExhausted,
    `this ${isContainer ? "container" : "machine"} has ${formatBytes(bytes)} of memory and swap, ` +
      `but ${formatBytes(total)} is needed: ${parts.join("; ")}. ` +
      `Use ${changes.filter(Boolean).join(", or ")}. --overcommit starts it anyway`,
  );
}

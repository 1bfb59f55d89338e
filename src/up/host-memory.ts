import { stat } from "node:fs/promises";
import { totalmem } from "node:os";
import { LRUCache } from "lru-cache";
import { resolveOptions } from "../cli/options/option-spec.js";
import { WORKER_OPTIONS } from "../cli/options/options.js";
import { formatBytes, memoryLimit } from "../common/capacity.js";
import { parseGgufReference } from "../model/gguf-reference.js";
import { MAX_REPLICAS } from "../planner/scaler.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { type Footprint, memoryOf } from "../worker/engines/footprint.js";
import { ENGINES } from "../worker/engines/table.js";
import { type Replica, signatureOf } from "./replica.js";
import { enginesOf } from "./resources.js";

/** What a worker takes beside its weights and its cache. */
const WORKER_BYTES = 250e6;
/** A footprint is the least that weights take. Prepacked copies, tables and work space were measured to add this. */
const WEIGHT_OVERHEAD = 1.25;
/** The rest is for the gateway, the system, and caches that were given no size. */
const DEFAULT_SHARE = 0.8;
/** Shares of a GPU are fractions such as a third. */
const ROUNDING = 1e-6;

/** Estimates whether this host can hold some workers at once. */
export class HostMemory {
  readonly #footprints = new LRUCache<string, Footprint>({ max: 4 * MAX_REPLICAS });
  #limitBytes = Infinity;

  /** Takes the limit from a plan's replicas. */
  limitTo(replicas: readonly Replica[]): void {
    const given = replicas.flatMap(({ values }) => (values.maxMemory as number | undefined) ?? []);
    this.#limitBytes =
      given.length > 0 ? Math.min(...given) : DEFAULT_SHARE * Math.min(totalmem(), memoryLimit().bytes);
  }

  /** Learns the size of a replica's model. It throws if Stator cannot run that. */
  async measure(replica: Replica): Promise<void> {
    const { values } = replica;
    if (!values.engine || this.#footprints.has(signatureOf(replica))) return;
    const options = resolveOptions(WORKER_OPTIONS, values, {});
    const file = values.launch ? parseGgufReference(options.model)?.path : undefined;
    const footprint = (await ENGINES[options.engine].footprint?.(options, createProgressDisplay())) ?? {
      name: options.model,
      weightBytes: file ? (await stat(file)).size : 0,
      sharesWeights: true,
      cacheBytes: 0,
      disk: [],
    };
    this.#footprints.set(signatureOf(replica), { ...footprint, weightBytes: WEIGHT_OVERHEAD * footprint.weightBytes });
  }

  /** What it would lack. A replica that has not been measured counts for nothing. */
  shortage(replicas: readonly Replica[]): string | undefined {
    const workers = replicas.flatMap((replica) => {
      const footprint = this.#footprints.get(signatureOf(replica));
      return footprint ? [{ footprint, count: enginesOf(replica) }] : [];
    });
    const bytes = memoryOf(workers) + workers.reduce((sum, { count }) => sum + count * WORKER_BYTES, 0);
    if (bytes > this.#limitBytes)
      return `the workers would take ${formatBytes(bytes)}, and max-memory is ${formatBytes(this.#limitBytes)}`;
    const shares = new Map<string, number>();
    for (const { gpus = [], values } of replicas)
      for (const gpu of new Set(gpus)) shares.set(gpu, (shares.get(gpu) ?? 0) + 1 / (values.workersOnGpu ?? 1));
    const [full] = [...shares].find(([, share]) => share > 1 + ROUNDING) ?? [];
    return full === undefined ? undefined : `GPU ${full} would have more workers than workers-on-gpu allows`;
  }
}

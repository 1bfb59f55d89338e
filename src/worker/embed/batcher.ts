import { onAbort } from "../../common/abort.js";
import type { Embedder, EmbedderInput } from "../../embedding/embedder.js";

/** While one batch ends the next has begun, so no thread is idle between them. */
const BATCHES_IN_FLIGHT = 2;
/** Only so many of the oldest inputs are compared by length, which keeps a pick cheap. */
const MAX_CANDIDATES = 256;

/** Inputs that were handed in together. */
interface Group {
  results: Float32Array[];
  left: number;
  resolve(): void;
  reject(error: unknown): void;
}

interface Waiting {
  input: EmbedderInput;
  group: Group;
  index: number;
}

/** Makes batches of similar lengths from the inputs of all callers. Its callers bound how many wait. */
export class Batcher {
  /** Oldest first. */
  readonly #waiting = new Set<Waiting>();
  #inFlight = 0;
  runningInputs = 0;
  batches = 0;

  constructor(
    private readonly embedder: Pick<Embedder, "run">,
    /** A longer input is a batch by itself. */
    private readonly batchTokens: number,
  ) {}

  get waitingInputs(): number {
    return this.#waiting.size;
  }

  /** On an abort, those that are still waiting are dropped. */
  async run(inputs: readonly EmbedderInput[], signal: AbortSignal): Promise<Float32Array[]> {
    signal.throwIfAborted();
    const results = new Array<Float32Array>(inputs.length);
    let entries: Waiting[] = [];
    let ignoreAbort: (() => void) | undefined;
    try {
      await new Promise<void>((resolve, reject) => {
        const group = { results, left: inputs.length, resolve, reject };
        entries = inputs.map((input, index) => ({ input, group, index }));
        for (const entry of entries) this.#waiting.add(entry);
        ignoreAbort = onAbort(signal, () => reject(signal.reason));
        this.#startBatches();
      });
      return results;
    } finally {
      ignoreAbort?.();
      for (const entry of entries) this.#waiting.delete(entry);
    }
  }

  #startBatches(): void {
    while (this.#inFlight < BATCHES_IN_FLIGHT && this.#waiting.size > 0) void this.#runBatch(this.#takeBatch());
  }

  /** The oldest input, so that none waits for ever, and those nearest to it in length. */
  #takeBatch(): Waiting[] {
    const candidates: Waiting[] = [];
    for (const entry of this.#waiting) if (candidates.push(entry) === MAX_CANDIDATES) break;
    const { length } = candidates[0]!.input.ids;
    const distance = ({ input }: Waiting): number => Math.abs(input.ids.length - length);
    const batch: Waiting[] = [];
    let tokens = 0;
    for (const entry of candidates.sort((a, b) => distance(a) - distance(b))) {
      tokens += entry.input.ids.length;
      if (batch.length > 0 && tokens > this.batchTokens) break;
      batch.push(entry);
      this.#waiting.delete(entry);
    }
    return batch;
  }

  async #runBatch(batch: readonly Waiting[]): Promise<void> {
    this.#inFlight++;
    this.runningInputs += batch.length;
    this.batches++;
    try {
      const rows = await this.embedder.run(batch.map(({ input }) => input));
      for (const [at, { group, index }] of batch.entries()) {
        group.results[index] = rows[at]!;
        if (--group.left === 0) group.resolve();
      }
    } catch (error) {
      for (const { group } of batch) group.reject(error);
    }
    this.#inFlight--;
    this.runningInputs -= batch.length;
    this.#startBatches();
  }
}

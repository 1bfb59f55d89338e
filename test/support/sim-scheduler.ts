import { Scheduler } from "../../src/engine/scheduler/scheduler.js";
import { SimRunner } from "../../src/engine/sim/sim-runner.js";
import { DEFAULT_CACHE_KEY } from "../../src/kv/cache-key.js";

export const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };

export const engineRequest = (tokens: number[], maxTokens: number, changes = {}) => ({
  tokens,
  maxTokens,
  sampling: GREEDY,
  stopTokenIds: [],
  cacheKey: DEFAULT_CACHE_KEY,
  ...changes,
});

export const range = (length: number, first = 0) => Array.from({ length }, (_, index) => first + index);

/** The real scheduler over the simulated runner, stepped by hand, with its books checked after every step. */
export class SimScheduler {
  readonly scheduler: Scheduler;
  readonly answers = new Map<number, { tokens: number[]; cachedTokens?: number; finish?: string }>();
  readonly #runner: SimRunner;

  constructor(
    { blockSize = 4, blockCount = 64, maxSequences = 8, prefillChunkTokens = 16, ...more } = {},
    Runner = SimRunner,
  ) {
    this.#runner = new Runner({ cache: { blockSize, blockCount }, tokenRange: { first: 0, end: 50 } });
    const limits = { contextLength: blockSize * blockCount, maxSequences, prefillChunkTokens, ...more };
    this.scheduler = new Scheduler(this.#runner, limits);
  }

  add(request): number {
    const id = this.answers.size;
    this.answers.set(id, { tokens: [] });
    this.scheduler.add(id, request);
    return id;
  }

  step() {
    const chunks = this.scheduler.plan();
    for (const { id, tokens, ...rest } of this.scheduler.commit(this.#runner.compute(chunks))) {
      Object.assign(this.answers.get(id), rest).tokens.push(...tokens);
    }
    this.scheduler.checkIntegrity();
    return chunks;
  }

  finish() {
    while (!this.scheduler.idle) if (this.step().length === 0) throw new Error("the scheduler is stuck");
  }

  run(request) {
    const id = this.add(request);
    this.finish();
    return this.answers.get(id);
  }
}

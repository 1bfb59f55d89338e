import { Scheduler } from "../../../../src/engine/scheduler/scheduler.js";
import { blockHashes } from "../../../../src/kv/block-hash.js";
import { engineRequest } from "../../../support/sim-scheduler.js";

/** Runs requests through a scheduler, making each answer go on as `text` does, and keeps the logits of every pick. */
export class RecordedRuns {
  readonly scheduler: Scheduler;
  cachedTokens = 0;
  #nextId = 0;

  constructor(
    readonly runner,
    limits = {},
  ) {
    const contextLength = runner.cache.blockSize * runner.cache.blockCount;
    this.scheduler = new Scheduler(runner, { contextLength, maxSequences: 8, prefillChunkTokens: 64, ...limits });
  }

  /** Gives for each job its logits, by the position of the token that they follow. */
  async run(
    jobs: { text: number[]; promptLength: number; answerStart?: number; adapter? }[],
  ): Promise<Map<number, Float32Array>[]> {
    const { scheduler } = this;
    const found = jobs.map(({ text, promptLength, answerStart, adapter }) => {
      const logits = new Map<number, Float32Array>();
      const pick = (row, position) => {
        logits.set(position - 1, row.slice());
        return text[position] ?? 0;
      };
      const request = { ...engineRequest(text.slice(0, promptLength), text.length - promptLength + 1), answerStart };
      if (adapter) Object.assign(request, { adapter, cacheKey: { salt: "", adapter: adapter.digest } });
      scheduler.add(this.#nextId++, request, { pick, takeScores() {}, close() {} });
      return logits;
    });
    while (!scheduler.idle) {
      for (const output of scheduler.commit(await this.runner.step(scheduler.plan()))) {
        this.cachedTokens += output.cachedTokens ?? 0;
      }
    }
    return found;
  }

  /** Copies the cached blocks of `tokens` from another worker, as a transfer does. */
  async pull(other: RecordedRuns, tokens: number[]): Promise<void> {
    const hashes = blockHashes(tokens, this.runner.cache.blockSize);
    const blocks = await other.runner.blocks.read(other.scheduler.pool.match(hashes));
    const writes = [];
    this.scheduler.holds.add(0, hashes);
    for (const [index, bytes] of blocks.entries()) {
      this.scheduler.insertBlock(0, index, (slot, copy) => writes.push({ slot, bytes, copy }));
    }
    await this.runner.blocks.write(writes);
    this.scheduler.holds.release(0);
  }
}

import { MovingRatio } from "../../common/moving-ratio.js";

/** Timings expire. Otherwise a slow spell would stop all pulls, and no pull would ever measure the recovery. */
const FORGET_AFTER_MS = 60_000;

/** Judges, from the transfers that this worker has timed, whether pulling blocks beats computing them. */
export class PullEstimate {
  #setUpMs = new MovingRatio();
  #msPerBlock = new MovingRatio();
  #measuredAt = Number.NEGATIVE_INFINITY;

  constructor(private readonly now: () => number = () => performance.now()) {}

  /** `setUpMs` is the time until the first block, and `transferMs` the time from then until the last was stored. */
  record(blocks: number, setUpMs: number, transferMs: number): void {
    if (this.#stale) [this.#setUpMs, this.#msPerBlock] = [new MovingRatio(), new MovingRatio()];
    this.#setUpMs.add(setUpMs, 1);
    this.#msPerBlock.add(transferMs, blocks);
    this.#measuredAt = this.now();
  }

  /** True until both speeds are known, so that a pull gets measured. An unknown prefill speed is 0. */
  beatsComputing(blocks: number, prefillMsPerBlock: number): boolean {
    if (this.#stale || prefillMsPerBlock === 0) return true;
    return (this.#setUpMs.value ?? 0) + blocks * (this.#msPerBlock.value ?? 0) < blocks * prefillMsPerBlock;
  }

  /** The share of a block's computing that pulling it saves. Undefined unless both speeds are known. */
  saving(prefillMsPerBlock: number): number | undefined {
    if (this.#stale || prefillMsPerBlock === 0) return undefined;
    return Math.max(1 - (this.#msPerBlock.value ?? 0) / prefillMsPerBlock, 0);
  }

  get #stale(): boolean {
    return this.now() - this.#measuredAt > FORGET_AFTER_MS;
  }
}

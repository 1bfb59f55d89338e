/** A mean over time, in which a value counts for less the older it is. */
export class MovingMean {
  #sum = 0;
  #weight = 0;

  /** 0 before the first value. */
  get value(): number {
    return this.#weight > 0 ? this.#sum / this.#weight : 0;
  }

  /** `value` held for `elapsedMs`. What is `memoryMs` old counts for 1/e. */
  add(value: number, elapsedMs: number, memoryMs: number): number {
    const kept = Math.exp(-elapsedMs / memoryMs);
    this.#sum = kept * this.#sum + (1 - kept) * value;
    this.#weight = kept * this.#weight + (1 - kept);
    return this.value;
  }
}

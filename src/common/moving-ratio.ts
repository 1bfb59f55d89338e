/** The ratio of two sums in which older samples count for less. A large sample moves it more than a small one. */
export class MovingRatio {
  #numerator = 0;
  #denominator = 0;

  /** Undefined before the first sample. */
  get value(): number | undefined {
    return this.#denominator > 0 ? this.#numerator / this.#denominator : undefined;
  }

  add(numerator: number, denominator: number): void {
    const KEPT = 0.8;
    this.#numerator = KEPT * this.#numerator + numerator;
    this.#denominator = KEPT * this.#denominator + denominator;
  }
}

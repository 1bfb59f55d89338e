import { CONFIDENCE_LEVELS } from "./drafter.js";

/** It follows about the last 200 guesses. */
const KEPT = 0.995;
/** The guesses that each level's first estimate counts for. */
const PRIOR = 2;

/** How often a drafter's guesses have lately been right, by their confidence. */
export class Acceptance {
  readonly #made = new Float64Array(CONFIDENCE_LEVELS);
  readonly #right = new Float64Array(CONFIDENCE_LEVELS);

  rate(confidence: number): number {
    const assumed = (confidence + 1) / (CONFIDENCE_LEVELS + 1);
    return (this.#right[confidence]! + PRIOR * assumed) / (this.#made[confidence]! + PRIOR);
  }

  /** The mean of `value` over the rates of guesses like the recent ones. */
  mean(value: (rate: number) => number): number {
    const weights = this.#made.map((made) => made + PRIOR);
    const sum = weights.reduce((total, weight, confidence) => total + weight * value(this.rate(confidence)), 0);
    return sum / weights.reduce((total, weight) => total + weight);
  }

  record(confidence: number, isRight: boolean): void {
    for (let level = 0; level < CONFIDENCE_LEVELS; level++) {
      this.#made[level]! *= KEPT;
      this.#right[level]! *= KEPT;
    }
    this.#made[confidence]!++;
    if (isRight) this.#right[confidence]!++;
  }
}

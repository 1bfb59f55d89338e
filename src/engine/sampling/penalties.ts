import type { LogitAdjustments } from "../../request/sampling-rules.js";

/** One answer's penalties and bias, with the token counts that they depend on. */
export class Penalties {
  readonly #seen: Set<number>;
  readonly #timesGenerated = new Map<number, number>();
  readonly #bias: [number, number][];

  constructor(
    private readonly settings: LogitAdjustments,
    prompt: readonly number[],
  ) {
    this.#seen = new Set(settings.repetitionPenalty === 1 ? [] : prompt);
    this.#bias = Object.entries(settings.logitBias).map(([id, bias]) => [Number(id), bias]);
  }

  /** Takes the answer's next token. */
  record(token: number): void {
    const { repetitionPenalty, presencePenalty, frequencyPenalty } = this.settings;
    if (repetitionPenalty !== 1) this.#seen.add(token);
    if (presencePenalty || frequencyPenalty)
      this.#timesGenerated.set(token, (this.#timesGenerated.get(token) ?? 0) + 1);
  }

  apply(logits: Float32Array): void {
    const { repetitionPenalty, presencePenalty, frequencyPenalty } = this.settings;
    for (const id of this.#seen) logits[id]! *= logits[id]! > 0 ? 1 / repetitionPenalty : repetitionPenalty;
    for (const [id, times] of this.#timesGenerated) logits[id]! -= presencePenalty + times * frequencyPenalty;
    for (const [id, bias] of this.#bias) logits[id]! += bias;
  }
}

import { MovingRatio } from "../../../common/moving-ratio.js";
import type { DecoderSpec } from "../../../model/decoder-spec.js";
import type { SamplingSettings } from "../../../request/sampling-rules.js";
import { sample } from "../../sampling/sampler.js";
import { scoreToken } from "../../sampling/scores.js";
import { CONFIDENCE_LEVELS, type Drafter, type Guess } from "../../speculation/drafter.js";
import { sequenceShapeOf } from "../kv-shape.js";
import { tryPick } from "../wanted-logits.js";
import type { Decoder } from "./decoder-session.js";
import { SequenceKv } from "./sequence-kv.js";

/** It reads a long prompt this much at a step, so that the answer is not held up. */
const CATCH_UP_TOKENS = 128;

/** Guesses with a small model. That draws with the large one's noise, so the two mostly agree even when they sample. */
export class ModelDrafter implements Drafter {
  readonly #sequences = new Map<number, { kv: SequenceKv; read: readonly number[] }>();
  readonly #guessMs = new MovingRatio();

  constructor(
    private readonly decoder: Decoder,
    private readonly spec: DecoderSpec,
    private readonly sampledVocabSize: number,
  ) {}

  get guessMs(): number {
    return this.#guessMs.value ?? 0;
  }

  guess(sequence: number, tokens: readonly number[], sampling: SamplingSettings): Guess | undefined {
    if (tokens.length > this.spec.architecture.contextLength) return undefined;
    const startedAt = performance.now();
    const { kv, read } = this.#sequences.get(sequence) ?? { kv: new SequenceKv(sequenceShapeOf(this.spec)), read: [] };
    const firstOther = read.findIndex((token, index) => token !== tokens[index]);
    kv.length = Math.min(firstOther < 0 ? read.length : firstOther, tokens.length - 1);
    const unread = tokens.slice(kv.length, kv.length + CATCH_UP_TOKENS);
    const isCaughtUp = kv.length + unread.length === tokens.length;
    const [row] = this.decoder.forward({
      rows: [{ kv, tokens: unread }],
      wanted: isCaughtUp ? [unread.length - 1] : [],
    });
    this.#sequences.set(sequence, { kv, read: tokens.slice(0, kv.length) });
    const logits = row?.subarray(0, this.sampledVocabSize);
    const token = logits && tryPick(() => sample(logits, sampling, tokens.length));
    if (typeof token !== "number") return undefined;
    const probability = Math.exp(scoreToken(logits!, token, 0).logprob!);
    if (unread.length <= 2) this.#guessMs.add(performance.now() - startedAt, 1);
    return { token, confidence: Math.min(Math.floor(probability * CONFIDENCE_LEVELS) || 0, CONFIDENCE_LEVELS - 1) };
  }

  release(sequence: number): void {
    this.#sequences.get(sequence)?.kv.close();
    this.#sequences.delete(sequence);
  }

  close(): void {
    this.decoder.close();
  }
}

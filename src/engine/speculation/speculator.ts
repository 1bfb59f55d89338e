import { MovingRatio } from "../../common/moving-ratio.js";
import type { Sequence } from "../scheduler/sequence.js";
import { Acceptance } from "./acceptance.js";
import type { Drafter, Guess } from "./drafter.js";

const LONGEST_DRAFT = 15;
/** Once in this many steps there is one with no draft and one with a draft, so that neither cost goes stale. */
const PROBE_STEPS = 48;
/** What verifying a token is taken to cost before it is measured, and at least, as shares of a plain step. */
const [ASSUMED_COST, LEAST_COST] = [0.25, 0.02];

/** A step that only decoded. */
export interface DecodingStep {
  rows: number;
  drafted: number;
  /** The tokens that it gave. */
  tokens: number;
  ms: number;
}

/**
 * Decides how far to draft. A token joins a draft while the time that it is likely to save is more than the time to
 * guess and verify it. All of those are measured, so drafts shrink to nothing for a poor drafter or a large batch.
 */
export class Speculator {
  readonly #acceptance = new Acceptance();
  /** Each sequence's last guesses, and the position of the first. The last of them may not have been worth verifying. */
  readonly #guessed = new Map<number, { position: number; guesses: Guess[] }>();
  readonly #msPerToken = new MovingRatio();
  readonly #verifyMs = new MovingRatio();
  #plain = { rows: 0, ms: new MovingRatio(), stepsSince: 0 };
  #stepsSinceDraft = 0;
  /** Only a step's first sequence probes, since a draft model must first read all that it has missed. */
  #isFirstOfStep = true;

  constructor(private readonly drafter: Drafter) {}

  /** Guesses up to `most` tokens for one of a step's `rows` sequences. */
  draft({ id, tokens, request }: Sequence, rows: number, most: number): number[] {
    this.#learn(id, tokens);
    const isProbe = this.#isFirstOfStep && this.#stepsSinceDraft >= PROBE_STEPS;
    this.#isFirstOfStep = false;
    const plain = this.#plain;
    if (rows !== plain.rows || plain.stepsSince >= PROBE_STEPS) return [];
    const verifyMs = Math.max(this.#verifyMs.value ?? ASSUMED_COST * plain.ms.value!, LEAST_COST * plain.ms.value!);
    const gain = (chance: number): number => Math.max(0, chance * this.#msPerToken.value! - verifyMs);
    const [text, guesses]: [number[], Guess[]] = [[...tokens], []];
    let chance = 1;
    while (guesses.length < Math.min(most, LONGEST_DRAFT)) {
      // A probe's first guess includes that reading, so it is the second that shows what one costs.
      const mustGuess = isProbe && guesses.length < 2;
      if (!mustGuess && this.#acceptance.mean((rate) => gain(chance * rate)) <= this.drafter.guessMs) break;
      const guess = this.drafter.guess(id, text, request.sampling);
      if (!guess) break;
      guesses.push(guess);
      chance *= this.#acceptance.rate(guess.confidence);
      if (gain(chance) === 0 && !(isProbe && guesses.length === 1)) break;
      // Nothing is picked after a stop token, so to guess one gains nothing.
      if (request.stopTokenIds.includes(guess.token)) break;
      text.push(guess.token);
    }
    this.#guessed.set(id, { position: tokens.length, guesses });
    return text.slice(tokens.length);
  }

  observe({ rows, drafted, tokens, ms }: DecodingStep): void {
    this.#isFirstOfStep = true;
    this.#msPerToken.add(ms + drafted * this.drafter.guessMs, tokens);
    if (drafted > 0) {
      this.#verifyMs.add(ms - this.#plain.ms.value!, drafted);
      this.#plain.stepsSince++;
      this.#stepsSinceDraft = 0;
      return;
    }
    this.#plain = { rows, ms: rows === this.#plain.rows ? this.#plain.ms : new MovingRatio(), stepsSince: 0 };
    this.#plain.ms.add(ms, 1);
    this.#stepsSinceDraft++;
  }

  release(sequence: number): void {
    this.#guessed.delete(sequence);
    this.drafter.release?.(sequence);
  }

  /** A guess after a wrong one was for another text, and says nothing. */
  #learn(id: number, tokens: readonly number[]): void {
    const { position = 0, guesses = [] } = this.#guessed.get(id) ?? {};
    this.#guessed.delete(id);
    for (const [index, { token, confidence }] of guesses.slice(0, tokens.length - position).entries()) {
      const isRight = token === tokens[position + index];
      this.#acceptance.record(confidence, isRight);
      if (!isRight) break;
    }
  }
}

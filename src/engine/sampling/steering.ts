import type { EngineOutput, EngineRequest, RequestControls, Score } from "../engine.js";
import type { GrammarMatcher } from "../grammar/grammar-matchers.js";
import { Pace, TOO_SLOW } from "../grammar/pace.js";
import { Penalties } from "./penalties.js";
import { BrokenLogits, sample } from "./sampler.js";
import { scoreToken } from "./scores.js";

/** Finite, so that a stop token is still picked when a constraint allows nothing else. */
const LAST_RESORT = -1e30;

/** Picks the tokens of one request that has controls. Its state is a function of the tokens, so any worker can rebuild it. */
export class Steering {
  /** Why the request cannot go on. The token that was picked with it means nothing. */
  failure: string | undefined;
  readonly #penalties: Penalties;
  readonly #pace = new Pace();
  /** The time spent on the grammar's mask for the next token. */
  #maskMs = 0;
  /** The constraint applies only after this token. Undefined once it has come. */
  #awaited: number | undefined;
  /** Of the picks whose scores have not been taken. A step with a draft makes several. */
  readonly #scores: Score[] = [];
  #promptScores: Score[] | undefined;

  constructor(
    private readonly request: EngineRequest,
    private readonly controls: RequestControls,
    private readonly matcher?: GrammarMatcher,
  ) {
    const { tokens } = request;
    const promptLength = tokens.length - controls.generatedCount;
    this.#penalties = new Penalties(controls, tokens.slice(0, promptLength));
    this.#awaited = controls.constraint?.afterTokenId;
    if (controls.scoresPrompt) this.#promptScores = [{ tokenId: tokens[0]! }];
    for (let index = promptLength; index < tokens.length && !this.failure; index++) this.#record(tokens[index]!);
  }

  /** While it is true, every token of the prompt must be computed, and its logits given to `scorePrompt`. */
  get scoresPrompt(): boolean {
    return this.#promptScores !== undefined;
  }

  /** `logits` are those for the prompt's token at `position`. */
  scorePrompt(logits: Float32Array, position: number): void {
    this.#promptScores![position] = scoreToken(logits, this.request.tokens[position]!, this.controls.logprobs ?? 0);
  }

  /** Overwrites `logits`. */
  pick(logits: Float32Array, position: number): number {
    // A mask would put numbers in a row of NaN, and the sampler would pick one of those.
    if (Number.isNaN(logits[0])) throw new BrokenLogits(Number.NaN);
    const { logprobs } = this.controls;
    const original = logprobs === undefined ? undefined : logits.slice();
    this.#penalties.apply(logits);
    if (this.#awaited !== undefined || position - this.request.tokens.length < this.controls.minTokens) {
      for (const id of this.request.stopTokenIds) logits[id] = LAST_RESORT;
    }
    if (this.matcher && this.#awaited === undefined) {
      this.#constrain(this.matcher, logits);
      if (!allowsAny(logits)) this.failure = "no token can continue the answer";
      if (this.failure) return 0;
    }
    const token = sample(logits, this.request.sampling, position);
    if (original) this.#scores.push(scoreToken(original, token, logprobs!));
    if (!this.request.stopTokenIds.includes(token)) this.#record(token);
    return token;
  }

  /** The scores that go with the next of the tokens that were picked. */
  takeScores(): Pick<EngineOutput, "scores" | "promptScores"> {
    const promptScores = this.#promptScores;
    this.#promptScores = undefined;
    return this.#scores.length > 0 ? { scores: this.#scores.splice(0, 1), promptScores } : {};
  }

  close(): void {
    this.matcher?.close();
  }

  /** A grammar knows only the model's stop tokens. The request's own must also come just where the answer may end. */
  #constrain(matcher: GrammarMatcher, logits: Float32Array): void {
    const { stopTokenIds } = this.request;
    const startedAt = performance.now();
    const stopLogits = matcher.mayEnd() ? stopTokenIds.map((id) => logits[id]!) : [];
    matcher.mask(logits);
    this.#maskMs = performance.now() - startedAt;
    for (const [index, id] of stopTokenIds.entries()) logits[id] = stopLogits[index] ?? Number.NEGATIVE_INFINITY;
  }

  #record(token: number): void {
    this.#penalties.record(token);
    if (token === this.#awaited) this.#awaited = undefined;
    else if (this.#awaited === undefined && this.matcher) this.#advance(this.matcher, token);
  }

  #advance(matcher: GrammarMatcher, token: number): void {
    const startedAt = performance.now();
    const isAllowed = matcher.accept(token);
    this.#pace.charge(this.#maskMs + performance.now() - startedAt);
    if (!isAllowed) this.failure = `the answer breaks it at the token ${token}`;
    else if (this.#pace.isTooSlow) this.failure = TOO_SLOW;
  }
}

function allowsAny(logits: Float32Array): boolean {
  for (let id = 0; id < logits.length; id++) if (logits[id] !== Number.NEGATIVE_INFINITY) return true;
  return false;
}

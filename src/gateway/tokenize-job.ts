import { CONTEXT_EXCEEDED, Code, quote, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { type Attempt, GaveUp, type Job } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import type { PromptEncoder } from "../prompt/prompt-encoder.js";
import { MAX_COUNTED_TOKENS } from "../request/request-limits.js";
import { checkStart, checkTextLength } from "../request/request-rules.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { canServe, type Requirements } from "../router/requirements.js";
import type { WorkerPool } from "../router/worker-pool.js";
import type { Tokenized } from "../rpc/models.js";
import { CONNECT_WAIT_MS, cardFor, checkModel, noReadyWorker, poolsToTry } from "./pool-choice.js";
import type { Tokenizers } from "./tokenizers.js";

export interface TokenizeParts {
  catalog: ModelCatalog;
  tokenizers: Tokenizers;
  encode: PromptEncoder;
}

/** Makes a request's prompt and generates nothing. As a job for `Failover`, it waits for a pool as Generate does. */
export class TokenizeJob implements Job<Tokenized> {
  readonly progress = { started: false, resumable: true };
  readonly waitLimitMs = CONNECT_WAIT_MS;

  constructor(
    private readonly start: Start,
    private readonly requirements: Requirements,
    private readonly parts: TokenizeParts,
    private readonly signal: AbortSignal,
  ) {}

  canUse(peer: Peer): boolean {
    return canServe(peer, this.requirements);
  }

  async place(excluded: ReadonlySet<string>): Promise<Attempt<Tokenized> | undefined> {
    const { catalog } = this.parts;
    // An empty text cannot be completed, but it can be counted.
    if (this.start.input.value !== "") checkStart(this.start);
    checkModel(catalog, this.requirements);
    const requirements = { ...this.requirements, excluded };
    const [pool] = poolsToTry(catalog.find(this.start.model), requirements);
    const peer = pool?.ready.find((member) => canServe(member, requirements));
    return pool && peer && { peer, run: () => this.#run(pool) };
  }

  async fail(error: unknown): Promise<unknown> {
    const foundNone = error instanceof GaveUp && error.job === this && !error.cause;
    return foundNone ? noReadyWorker(this.parts.catalog, this.start, this.requirements) : error;
  }

  async *#run(pool: WorkerPool): AsyncGenerator<Tokenized> {
    const card = cardFor(this.start, pool);
    if (card.input === ModelInput.TEXT) throw hasNoTokenizer(card.name);
    const start = { ...this.start, model: card.name };
    const most = Math.max(MAX_COUNTED_TOKENS, 2 * card.contextLength);
    // Whatever bounds the work on a prompt goes by the context, so it is given a longer one.
    const model = { card, contextLength: most, text: await this.parts.tokenizers.of(pool) };
    let tokens: readonly number[] | undefined;
    try {
      checkTextLength(start, most);
      ({ tokens } = await this.parts.encode(start, model, this.signal));
    } catch (error) {
      if (!(error instanceof StatorError && error.reason === CONTEXT_EXCEEDED)) throw error;
    }
    if (!tokens || tokens.length > most) throw tooLongToCount(start, most, card.contextLength);
    yield { tokens, model: card.name, contextLength: card.contextLength };
  }
}

export function hasNoTokenizer(model: string): StatorError {
  const message = `the tokens of ${quote(model)} are not known here: its workers take text, and tokenize it themselves`;
  return new StatorError(Code.Unimplemented, message, { field: "model" });
}

function tooLongToCount({ input }: Start, most: number, contextLength: number): StatorError {
  const message = `the prompt is too long to count: the limit is ${most} tokens, and the context is ${contextLength}`;
  const field = input.case === "chat" ? "messages" : "prompt";
  return new StatorError(Code.InvalidArgument, message, { field, reason: CONTEXT_EXCEEDED });
}

import { CONTEXT_EXCEEDED, Code, invalid, quote, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { ModelService } from "../gen/stator/v1/model_pb.js";
import { Failover, type FailoverOptions, GaveUp, type Job } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import type { PromptEncoder } from "../prompt/prompt-encoder.js";
import { goesAsText } from "../request/chat-media.js";
import { checkCount, MAX_CHARACTERS_PER_TOKEN, MAX_COUNTED_TOKENS } from "../request/request-limits.js";
import { checkStart, checkTextLength, checkTokenIds } from "../request/request-rules.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { canServe, type Requirements } from "../router/requirements.js";
import type { WorkerPool } from "../router/worker-pool.js";
import type { Tokenized } from "../rpc/models.js";
import { CONNECT_WAIT_MS, cardFor, checkModel, noReadyWorker, poolsToTry } from "./pool-choice.js";
import type { Tokenizers } from "./tokenizers.js";

export interface TokenizingParts {
  catalog: ModelCatalog;
  tokenizers: Tokenizers;
  encode: PromptEncoder;
  failover: FailoverOptions;
}

export interface TokenRequest {
  start: Start;
  requirements: Requirements;
  signal: AbortSignal;
}

/** Text to tokens and back, with the pool that Generate would use. Only a worker that takes text is asked. */
export class Tokenizing {
  constructor(private readonly parts: TokenizingParts) {}

  async tokenize(request: TokenRequest, withStrings: boolean): Promise<Tokenized> {
    const { signal } = request;
    // An empty text cannot be completed, but it can be counted.
    if (request.start.input.value !== "") checkStart(request.start);
    return this.#inPool(request, async (pool, peer) => {
      const card = cardFor(request.start, pool);
      const start = { ...request.start, model: card.name };
      if (card.input === ModelInput.TEXT) {
        const asking = peer.channel.client(ModelService).tokenize({ start, withTokenStrings: withStrings }, { signal });
        const { tokenIds, tokenStrings, contextLength } = await asking.catch((error) => explain(error, card));
        return { tokens: tokenIds, ...(withStrings && { tokenStrings }), model: card.name, contextLength };
      }
      if (goesAsText(start, card)) {
        const message = `the tokens of a chat with media are not known: only the engine of ${quote(card.name)} lays one out`;
        throw new StatorError(Code.Unimplemented, message, { field: "messages" });
      }
      const most = mostTokensOf(card);
      const text = await this.parts.tokenizers.of(pool);
      let tokens: readonly number[] | undefined;
      try {
        checkTextLength(start, most);
        // Whatever bounds the work on a prompt goes by the context, so it is given a longer one.
        ({ tokens } = await this.parts.encode(start, { card, contextLength: most, text }, signal));
      } catch (error) {
        if (!(error instanceof StatorError && error.reason === CONTEXT_EXCEEDED)) throw error;
      }
      if (!tokens || tokens.length > most) throw tooLongToCount(start, card);
      const tokenStrings = withStrings ? await text.tokenStrings(tokens, signal) : undefined;
      return { tokens, tokenStrings, model: card.name, contextLength: card.contextLength };
    });
  }

  detokenize(request: TokenRequest): Promise<string> {
    const { start, signal } = request;
    const tokenIds = start.input.case === "tokens" ? start.input.value.ids : [];
    return this.#inPool(request, async (pool, peer) => {
      const { card } = pool;
      const most = mostTokensOf(card);
      checkCount("token_ids", tokenIds.length, most);
      if (card.input === ModelInput.TEXT) {
        const asking = peer.channel.client(ModelService).detokenize({ model: card.name, tokenIds }, { signal });
        return (await asking.catch((error) => explain(error, card))).text;
      }
      const text = await this.parts.tokenizers.of(pool);
      checkTokenIds("token_ids", tokenIds, text.vocabSize);
      // Some tokens are hundreds of bytes long.
      const [bytes, mostBytes] = [text.byteLengthOf(tokenIds), most * MAX_CHARACTERS_PER_TOKEN];
      if (bytes > mostBytes) throw invalid("token_ids", `must come to at most ${mostBytes} bytes of text`, bytes);
      return text.decode(tokenIds, signal);
    });
  }

  /** Waits for a pool as a new Generate request does, and tries another worker if the one that is asked is lost. */
  #inPool<Result>(
    { start, requirements, signal }: TokenRequest,
    work: (pool: WorkerPool, peer: Peer) => Promise<Result>,
  ): Promise<Result> {
    const { catalog, failover } = this.parts;
    const job: Job<Result> = {
      requestId: start.requestId,
      requirements,
      progress: { started: false, resumable: true },
      waitLimitMs: CONNECT_WAIT_MS,
      canUse: (peer) => canServe(peer, requirements),
      async place(excluded) {
        checkModel(catalog, requirements);
        const wanted = { ...requirements, excluded };
        const [pool] = poolsToTry(catalog.find(start.model), wanted);
        if (!pool) return undefined;
        const able = pool.ready.filter((member) => canServe(member, wanted));
        const peer = able[Math.floor(Math.random() * able.length)]!;
        async function* run(): AsyncGenerator<Result> {
          yield await work(pool!, peer);
        }
        return { peer, run };
      },
      async fail(error) {
        const foundNone = error instanceof GaveUp && error.job === job && !error.cause;
        return foundNone ? noReadyWorker(catalog, start, requirements) : error;
      },
    };
    return new Failover(job, failover).result(signal);
  }
}

function mostTokensOf({ contextLength }: ModelCard): number {
  return Math.max(MAX_COUNTED_TOKENS, 2 * contextLength);
}

/** A worker that has the service names a field in its refusals. */
function explain(cause: unknown, { name }: ModelCard): never {
  const error = StatorError.from(cause);
  if (error.code !== Code.Unimplemented || error.field) throw error;
  const message = `the tokens of ${quote(name)} are not known: its workers take text, and do not serve ModelService`;
  throw new StatorError(Code.Unimplemented, message, { field: "model", cause });
}

function tooLongToCount({ input }: Start, card: ModelCard): StatorError {
  const limits = `the limit is ${mostTokensOf(card)} tokens, and the context is ${card.contextLength}`;
  const field = input.case === "chat" ? "messages" : "prompt";
  const message = `the prompt is too long to count: ${limits}`;
  return new StatorError(Code.InvalidArgument, message, { field, reason: CONTEXT_EXCEEDED });
}

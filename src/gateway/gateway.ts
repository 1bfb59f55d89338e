import { Mutex } from "../common/mutex.js";
import { messageOf, type StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import { type EncodedPrompt, encodeTextPrompt, type PromptEncoder } from "../prompt/prompt-encoder.js";
import { mediaKindsIn } from "../request/chat-media.js";
import { refusalOf, unmetNeed } from "../request/features.js";
import { checkStart, checkTextLength, textLengthOf } from "../request/request-rules.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import type { RemoteRouter } from "../router/remote-router.js";
import type { WorkerPool } from "../router/worker-pool.js";
import type { OutputInit, RequestContext } from "../rpc/generate/types.js";
import type { Logger } from "../telemetry/logger.js";
import type { Answer } from "./answer.js";
import { Dispatcher, type DispatchOptions } from "./dispatch.js";
import { Monitor } from "./monitor.js";
import { type Lacking, PoolChooser } from "./pool-choice.js";
import { RelayedAnswer } from "./relayed-answer.js";
import { RequestRecord } from "./request-record.js";
import { TextAnswer } from "./text-answer.js";
import { TokenAnswer } from "./token-answer.js";
import { Tokenizers } from "./tokenizers.js";

/** Longer texts are tokenized one at a time, which leaves the other threads of the pool to everyone else. */
const LONG_TEXT_CHARACTERS = 100_000;

export interface GatewayParts {
  catalog: ModelCatalog;
  logger: Logger;
  remote?: RemoteRouter | undefined;
  /** A processor is a gateway to its workers, with a way of its own to make a prompt. */
  encodeMediaPrompt?: PromptEncoder;
}

/** The path of a request: validate, find the model, tokenize, dispatch. It knows no protocol. */
export class Gateway {
  readonly monitor: Monitor;
  readonly #dispatcher: Dispatcher;
  readonly #chooser: PoolChooser;
  readonly #tokenizers = new Tokenizers();
  readonly #longTexts = new Mutex();

  constructor(
    private readonly parts: GatewayParts,
    options: DispatchOptions,
  ) {
    const { catalog, logger, remote, encodeMediaPrompt } = parts;
    this.monitor = new Monitor(logger);
    this.#dispatcher = new Dispatcher(catalog, options, logger, remote);
    this.#chooser = new PoolChooser(catalog, { ...options, encodesMedia: encodeMediaPrompt !== undefined });
    // Loading ahead spares the first request the wait.
    catalog.changes.listen(() => void this.loadTokenizers());
    // A counter must be seen at 0, or its first rise is missed.
    catalog.changes.listen(() => catalog.models.map((model) => this.monitor.statsOf(model)));
  }

  /** Resolves when each model that has a ready worker has its tokenizer, or has failed to get it. */
  async loadTokenizers(): Promise<void> {
    const { catalog, logger } = this.parts;
    const pools = catalog.pools.filter(({ card, ready }) => card.input === ModelInput.TOKENS && ready.length > 0);
    await Promise.all(
      pools.map((pool) => this.#tokenizers.of(pool).catch((error) => logger.warn({}, messageOf(error)))),
    );
  }

  async *generate(start: Start, { signal }: RequestContext): AsyncGenerator<OutputInit> {
    const record = new RequestRecord(this.monitor, start);
    const lacking: Lacking = new Map();
    try {
      checkStart(start);
      // Until its first token, an answer may still go to workers with another fingerprint.
      for (let request = start; ; ) {
        const pool = await this.#chooser.choose(request, request !== start, lacking, signal);
        record.foundModel(pool.card.name);
        pool.users++;
        try {
          const preparing = record.span?.child("tokenize");
          const answer = await this.#prepare(request, pool, signal).finally(() => preparing?.end());
          record.prepared(answer.tokenCount);
          // What a chat needs depends on the pool's template.
          const refusal = refusalBy(pool, answer);
          if (refusal) lacking.set(pool, refusal);
          else if (yield* this.#dispatcher.dispatch(pool, answer, request, record, signal)) return;
          else request = { ...start, workerId: "" };
        } finally {
          pool.users--;
        }
      }
    } catch (error) {
      record.failed(error);
      throw error;
    } finally {
      record.end();
    }
  }

  async #prepare(start: Start, pool: WorkerPool, signal: AbortSignal): Promise<Answer> {
    const { card } = pool;
    const named = { ...start, model: card.name };
    if (card.input === ModelInput.TEXT) return card.resumable ? new RelayedAnswer(named) : new TextAnswer(named);
    const pinned = start.resume ? [] : pool.named(start.workerId);
    const contextLength = pinned[0]?.instance.card?.contextLength ?? pool.contextLength;
    checkTextLength(start, contextLength);
    const model = { card, contextLength, text: await this.#tokenizers.of(pool) };
    const encode = (): Promise<EncodedPrompt> =>
      (this.parts.encodeMediaPrompt ?? encodeTextPrompt)(named, model, signal);
    // A slow file must not hold the turn, and a processor bounds such requests itself.
    const takesTurn = textLengthOf(start) > LONG_TEXT_CHARACTERS && mediaKindsIn(start).length === 0;
    return new TokenAnswer(named, await (takesTurn ? this.#longTexts.run(signal, encode) : encode()), model);
  }
}

/** Why no worker of the pool could give this answer, if none could. */
function refusalBy(pool: WorkerPool, { needs, pinnedWorkerId }: Answer): StatorError | undefined {
  if (needs.length === 0) return undefined;
  const peers = pinnedWorkerId ? pool.named(pinnedWorkerId) : pool.members;
  const unmet = peers
    .filter(({ instance }) => instance.role !== Role.PREFILL)
    .map(({ instance }) => unmetNeed(instance.card!, needs));
  return unmet[0] && unmet.every(Boolean) ? refusalOf(unmet[0], pool.card) : undefined;
}

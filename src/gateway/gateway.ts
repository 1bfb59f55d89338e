import { Code, invalid, messageOf, quote, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { ModelInput, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { checkStart } from "../model/request-rules.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import type { WorkerPool } from "../router/worker-pool.js";
import type { OutputInit, RequestContext } from "../rpc/generate-types.js";
import type { Logger } from "../telemetry/logger.js";
import type { Answer } from "./answer.js";
import type { Dispatcher } from "./dispatcher.js";
import type { FailoverLimits } from "./failover.js";
import { TextAnswer } from "./text-answer.js";
import { TokenAnswer } from "./token-answer.js";
import { Tokenizers } from "./tokenizers.js";

/** How long a new request waits for a listed worker to become reachable. */
const CONNECT_WAIT_MS = 5000;

/** The path of a request: validate, find the model, tokenize, dispatch. It knows no protocol. */
export class Gateway {
  readonly #tokenizers = new Tokenizers();

  constructor(
    private readonly catalog: ModelCatalog,
    private readonly dispatcher: Dispatcher,
    private readonly limits: FailoverLimits,
    private readonly logger: Logger,
  ) {
    // Loading ahead spares the first request the wait.
    catalog.changes.listen(() => void this.loadTokenizers());
  }

  /** Resolves when each model that has a ready worker has its tokenizer, or has failed to get it. */
  async loadTokenizers(): Promise<void> {
    const pools = this.catalog.pools.filter(({ card, ready }) => card.input === ModelInput.TOKENS && ready.length > 0);
    const warn = (error: unknown): void => this.logger.warn({}, messageOf(error));
    await Promise.all(pools.map((pool) => this.#tokenizers.of(pool).catch(warn)));
  }

  async *generate(start: Start, { signal }: RequestContext): AsyncGenerator<OutputInit> {
    checkStart(start);
    // Until its first token, an answer may still go to workers with another fingerprint.
    for (let finished = false; !finished; ) {
      const pool = await this.#choosePool(start, signal);
      pool.users++;
      try {
        finished = yield* this.dispatcher.dispatch(pool, await this.#prepare(start, pool), start, signal);
      } finally {
        pool.users--;
      }
    }
  }

  async #choosePool({ model, resume, workerId }: Start, signal: AbortSignal): Promise<WorkerPool> {
    if (workerId && !resume) return this.#poolOfWorker(model, workerId);
    const fingerprint = resume?.fingerprint;
    const timeoutMs = resume ? this.limits.failoverTimeoutMs : CONNECT_WAIT_MS;
    if (!resume) this.catalog.find(model);
    await this.catalog.changes.until(() => this.#readyPools(model, fingerprint).length > 0, { signal, timeoutMs });
    signal.throwIfAborted();
    // Throws if the model has gone, or if the request names none and there are several.
    this.catalog.find(model);
    const shares = this.#readyPools(model, fingerprint);
    let draw = Math.random() * shares.reduce((sum, { ready }) => sum + ready.length, 0);
    for (const pool of shares) {
      draw -= pool.ready.length;
      if (draw < 0) return pool;
    }
    const wanted = fingerprint ? ` with the fingerprint ${quote(fingerprint)}` : "";
    throw new StatorError(Code.Unavailable, `the model ${quote(model)} has no ready worker${wanted}`);
  }

  #poolOfWorker(model: string, workerId: string): WorkerPool {
    const pool = this.catalog
      .find(model)
      .find(({ ready }) => ready.some((peer) => peer.id === workerId || peer.workerId === workerId));
    if (!pool) throw invalid("worker_id", "must name a ready worker of the model", workerId);
    return pool;
  }

  #readyPools(model: string, fingerprint?: string): WorkerPool[] {
    return this.catalog.pools.filter(
      ({ card, ready }) =>
        ready.length > 0 && (!model || card.name === model) && (!fingerprint || card.fingerprint === fingerprint),
    );
  }

  async #prepare(start: Start, pool: WorkerPool): Promise<Answer> {
    const { card, contextLength } = pool;
    const isChat = start.input.case === "chat";
    if (card.kinds.length > 0 && !card.kinds.includes(isChat ? ModelKind.CHAT : ModelKind.COMPLETIONS)) {
      throw invalid("model", `must be one that takes ${isChat ? "chat messages" : "a prompt to complete"}`, card.name);
    }
    const named = { ...start, model: card.name };
    if (card.input === ModelInput.TEXT) return new TextAnswer(named);
    return TokenAnswer.create(named, { card, contextLength, text: await this.#tokenizers.of(pool) });
  }
}

import { pace } from "../common/pace.js";
import type { Siblings } from "../common/siblings.js";
import { messageOf } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import type { TranscribeRequest } from "../gen/stator/v1/transcribe_pb.js";
import { Failover, type FailoverLimits, type FailoverOptions, type Wake } from "../mesh/failover.js";
import { WaitQueue } from "../mesh/wait-queue.js";
import { encodeTextPrompt, onceForAllChoices, type PromptEncoder } from "../prompt/prompt-encoder.js";
import { goesAsText } from "../request/chat-media.js";
import { workOfChoice } from "../request/choice-cost.js";
import type { RowsRequest } from "../request/embed-rules.js";
import { checkPromptScores, checkTextLength } from "../request/request-rules.js";
import type { RemotePrefillPolicy } from "../router/kv-plan.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import type { Requirements } from "../router/requirements.js";
import { LOCAL_PLACER, type Placer, type WorkerPool } from "../router/worker-pool.js";
import type { Caller } from "../rpc/admission.js";
import type { Rows } from "../rpc/embed/rows.js";
import type { RowsContext } from "../rpc/embed/server.js";
import type { AnswerContext, OutputInit, RequestContext } from "../rpc/generate/types.js";
import type { Tokenized, TokenizeOptions } from "../rpc/models.js";
import type { Segment, TranscribeContext } from "../rpc/transcribe.js";
import type { Logger } from "../telemetry/logger.js";
import type { Answer } from "./answer.js";
import { Dispatch, type DispatchParts, judgeWorker } from "./dispatch.js";
import { EmbedDispatch } from "./embed/embed-dispatch.js";
import { Monitor } from "./monitor.js";
import { PoisonFilter } from "./poison.js";
import { cardFor, requirementsOf, soleModelOf } from "./pool-choice.js";
import { ModelQueues, type QueueOptions } from "./queue/model-queues.js";
import { RelayedAnswer } from "./relayed-answer.js";
import { type RecordedStart, RequestRecord } from "./request-record.js";
import { TextAnswer } from "./text-answer.js";
import { TokenAnswer } from "./token-answer.js";
import { Tokenizers } from "./tokenizers.js";
import { Tokenizing } from "./tokenizing.js";
import { TranscribeDispatch } from "./transcribe/transcribe-dispatch.js";
import { withoutUnseenResults } from "./unseen-media.js";
import { Watchdog } from "./watchdog/watchdog.js";

export interface DispatchOptions extends FailoverLimits, QueueOptions {
  /** For workers whose records state no policy of their own. */
  remotePrefill?: RemotePrefillPolicy | undefined;
  /** How long a worker with requests may give no output, beyond the time that their prompts take. */
  stallTimeoutMs?: number | undefined;
}

export interface GatewayParts {
  /** Its instance id. */
  id: string;
  catalog: ModelCatalog;
  logger: Logger;
  placer?: Placer | undefined;
  wake?: Wake;
  /** A processor is a gateway to its workers, with a way of its own to make a prompt. */
  encodeMediaPrompt?: PromptEncoder;
  onRequest?: (caller: Caller) => void;
  siblings?: Siblings | undefined;
}

/** The path of a request: validate, find the model, tokenize, dispatch. It knows no protocol. */
export class Gateway {
  readonly monitor: Monitor;
  readonly watchdog: Watchdog;
  readonly #dispatch: DispatchParts;
  readonly #tokenizing: Tokenizing;
  readonly #encodePrompt: PromptEncoder;
  readonly #encodeSharedPrompt: PromptEncoder;
  readonly #failover: FailoverOptions;
  readonly #tokenizers = new Tokenizers();

  constructor(
    private readonly parts: GatewayParts,
    options: DispatchOptions,
  ) {
    const { catalog, logger, placer = LOCAL_PLACER } = parts;
    this.monitor = new Monitor(logger);
    this.watchdog = new Watchdog(catalog, this.monitor, options.stallTimeoutMs);
    this.#dispatch = {
      catalog,
      placer,
      queues: new ModelQueues(catalog, options),
      watchdog: this.watchdog,
      poison: new PoisonFilter(catalog, this.monitor, parts.id, parts.siblings),
      remotePrefill: options.remotePrefill,
      prepare: this.#prepare.bind(this),
    };
    const queue = new WaitQueue(catalog.changes, () => catalog.pools.flatMap(({ ready }) => ready));
    this.#failover = { ...options, noun: "worker", queue, logger, judge: judgeWorker, wake: parts.wake };
    const encode = parts.encodeMediaPrompt ?? encodeTextPrompt;
    this.#encodePrompt = encode;
    this.#encodeSharedPrompt = onceForAllChoices(encode);
    this.#tokenizing = new Tokenizing({ catalog, tokenizers: this.#tokenizers, encode, failover: this.#failover });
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

  generate(asked: Start, context: AnswerContext): AsyncGenerator<OutputInit> {
    const { signal, caller } = context;
    const start = withoutUnseenResults(this.#withServedName(asked, caller), this.parts.catalog);
    const requirements = this.#requirementsOf(start, caller);
    const dispatch = new Dispatch(start, requirements, this.#dispatch, this.#recordOf(start, context), context);
    return new Failover(dispatch, this.#failover).run(signal);
  }

  /** Embeds or reranks. */
  computeRows(request: RowsRequest, context: RowsContext): Promise<Rows> {
    const { requestId, priority } = request;
    const record = this.#recordOf({ requestId, priority, traceparent: context.traceparent }, context);
    return new EmbedDispatch(request, { ...this.#dispatch, failover: this.#failover }, record, context).run();
  }

  transcribe(request: TranscribeRequest, context: TranscribeContext): AsyncGenerator<Segment> {
    const record = this.#recordOf({ requestId: request.requestId, traceparent: context.traceparent }, context);
    return new TranscribeDispatch(request, { ...this.#dispatch, failover: this.#failover }, record, context).run();
  }

  /** The prompt that `generate` would make. It counts in no metric of requests. */
  tokenize(
    asked: Start,
    signal: AbortSignal,
    { withStrings = false, caller }: TokenizeOptions = {},
  ): Promise<Tokenized> {
    const start = withoutUnseenResults(this.#withServedName(asked, caller), this.parts.catalog);
    return this.#tokenizing.tokenize({ start, requirements: this.#requirementsOf(start, caller), signal }, withStrings);
  }

  detokenize(asked: Start, signal: AbortSignal, caller?: Caller): Promise<string> {
    const start = this.#withServedName(asked, caller);
    const requirements = { model: start.model, allowedModels: caller?.models };
    return this.#tokenizing.detokenize({ start, requirements, signal });
  }

  /** Counts a request that was turned away before any of the methods above had it. */
  countRefusal(caller: Caller, starts: readonly Start[], error: unknown, id?: string): void {
    const { catalog } = this.parts;
    const [start] = starts;
    const asked = catalog.resolve(start?.model ?? "");
    const model = this.monitor.byModel.has(asked) ? asked : "";
    const keyName = caller.flowOf(start ?? {}).tenant;
    this.monitor.refused({ requestId: id ?? start?.requestId ?? "", keyName, model }, starts.length || 1, error);
  }

  #recordOf(start: RecordedStart, context: RequestContext): RequestRecord {
    if (context.caller) this.parts.onRequest?.(context.caller);
    return new RequestRecord(this.monitor, start, context);
  }

  /** An alias is looked up once, so a request keeps to one model whatever joins or leaves. */
  #withServedName(start: Start, caller: Caller | undefined): Start {
    const model = this.parts.catalog.resolve(start.model || soleModelOf(caller));
    return model === start.model ? start : { ...start, model };
  }

  #requirementsOf(start: Start, caller: Caller | undefined): Requirements {
    const requirements = { ...requirementsOf(start), allowedModels: caller?.models };
    // A processor turns whatever it is sent into tokens.
    if (this.parts.encodeMediaPrompt) requirements.input = undefined;
    return requirements;
  }

  async #prepare(start: Start, pool: WorkerPool, { signal, choices }: RequestContext): Promise<Answer> {
    const named = start.model === pool.card.name ? start : { ...start, model: pool.card.name };
    if (goesAsText(start, pool.card)) return pool.card.resumable ? new RelayedAnswer(named) : new TextAnswer(named);
    const card = cardFor(start, pool);
    const { contextLength } = card;
    checkTextLength(start, contextLength);
    const model = { card, contextLength, text: await this.#tokenizers.of(pool) };
    const prompt = await (choices ? this.#encodeSharedPrompt : this.#encodePrompt)(named, model, signal);
    checkPromptScores(start, prompt.tokens.length);
    // The choices of a prompt would otherwise all go on in the same turn.
    await pace(workOfChoice(start, prompt.tokens.length));
    signal.throwIfAborted();
    return new TokenAnswer(named, prompt, model);
  }
}

import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { Code, StatorError } from "../../../common/stator-error.js";
import { Feature, RequestCountsSchema } from "../../../gen/stator/v1/model_card_pb.js";
import type { CacheChange, EngineLoad } from "../../../kv/cache-change.js";
import type { EngineOutput, EngineRequest, Handoff, KvTicket } from "../../engine.js";
import { cutAtStop } from "../cut-at-stop.js";
import type { EngineHttp } from "../engine-http.js";
import type { EventSource } from "../events/event-feed.js";
import { CAPACITY, PublishingEngine } from "../events/publishing-engine.js";
import type { EngineFacts, OutsideAdapter, OutsideContext } from "../outside-engine.js";
import { VLLM_CHAT_ROUTE } from "./chat-route.js";
import { completionBody, MAX_STOP_TOKENS, prefillBody } from "./completion-body.js";
import { type Chunk, outputOf } from "./completion-chunk.js";
import { findEventSource } from "./event-source.js";
import { VLLM_LAUNCHER } from "./launch.js";
import { ListedModel, VllmLora } from "./lora.js";
import { parseMetrics, type VllmMetrics } from "./metrics.js";

/** Not DELAYED_CONSTRAINT, which vLLM lacks, nor REPLAY, as it counts all tokens that it is sent as prompt. */
const FEATURES = [Feature.PENALTIES, Feature.LOGIT_BIAS, Feature.MIN_TOKENS, Feature.LOGPROBS, Feature.PROMPT_LOGPROBS];
/** Earlier versions ignore `structured_outputs`, and would answer without the constraint. */
const FEATURES_SINCE_0_12 = [Feature.JSON_SCHEMA, Feature.TAGGED_SCHEMAS, Feature.TAG_LISTS];
/** The sizes of its sampler's tables. Its HTTP server does not check them, and one entry more ends the engine. */
const LIMITS = create(RequestCountsSchema, { biasedTokens: 1024, stopTokensWithMinTokens: MAX_STOP_TOKENS });

const Model = z.object({ id: z.string(), root: z.string().nullish(), max_model_len: z.int().min(2) });
/** LoRA adapters follow the model itself. */
const Models = z.object({ data: z.tuple([Model], ListedModel) });
const Version = z.object({ version: z.string() });
const Text = z.object({ prompt: z.string() });
const Prefilled = z.object({ kv_transfer_params: z.looseObject({}).nullish() });

export const VLLM: OutsideAdapter = {
  serverName: "vLLM",
  traits: { hasEventSockets: true, movesKv: true, usesGpu: true, takesAdapters: true },
  launcher: VLLM_LAUNCHER,
  async connect(context) {
    const { model, metrics, listed } = await readState(context.http);
    const [major = 0, minor = 0] = (await context.http.json(Version, "/version")).version.split(".").map(Number);
    const isSince = (release: number): boolean => major > 0 || minor >= release;
    const features = isSince(12) ? [...FEATURES, ...FEATURES_SINCE_0_12] : FEATURES;
    const engine = new VllmEngine(context, { ...model, features, limits: LIMITS, ...CAPACITY }, metrics, !isSince(36));
    engine.adapterLoader.update(listed);
    return engine;
  },
};

/** A vLLM server, by its OpenAI port and its KV events. */
class VllmEngine extends PublishingEngine {
  override readonly chatRoute = VLLM_CHAT_ROUTE;
  readonly adapterLoader: VllmLora = new VllmLora(this.context.http);
  readonly handoff: Handoff = {
    cachedTokens: (request) => this.blocks?.cachedTokens(request) ?? 0,
    prefill: (request, signal) => this.#prefill(request, signal),
  };
  /** This worker's peak of open requests since the last poll. Any more in vLLM's metrics are other clients'. */
  #ownPeak = 0;
  /** What vLLM does for other clients. */
  #others = { requests: 0, contextTokens: 0 };

  constructor(
    context: OutsideContext,
    facts: EngineFacts,
    private metrics: VllmMetrics,
    private readonly scoresPromptBesideIds: boolean,
  ) {
    const totalBlocks = metrics.caches.reduce((sum, cache) => sum + (Number(cache.num_gpu_blocks) || 0), 0);
    super(context, facts, totalBlocks);
    this.seesOthers = metrics.caches.length > 0;
  }

  override get load(): EngineLoad {
    const { own } = this;
    return {
      ...own,
      running: own.running + this.#others.requests,
      contextTokens: own.contextTokens + this.#others.contextTokens,
      usedBlocks: Math.round(this.metrics.cacheUsage * this.totalBlocks),
      cachedBlocks: this.blocks?.size ?? 0,
      totalBlocks: this.totalBlocks,
    };
  }

  async detokenize(tokens: number[]): Promise<string> {
    return (await this.context.http.json(Text, "/detokenize", { model: this.facts.model, tokens })).prompt;
  }

  protected async *stream(request: EngineRequest, signal: AbortSignal): AsyncGenerator<EngineOutput> {
    // vLLM tells its own count only after the answer. It computes the whole of a prompt that it scores.
    let first: object | undefined = {
      cachedTokens: request.controls?.scoresPrompt ? 0 : this.handoff.cachedTokens(request),
    };
    this.blocks?.expect(request);
    const { vocabSize } = this.context.vocabulary;
    const server = { model: this.#modelFor(request), vocabSize, scoresPromptBesideIds: this.scoresPromptBesideIds };
    const body = completionBody(server, request);
    let last: EngineOutput | undefined;
    try {
      for await (const chunk of this.context.http.events<Chunk>("/v1/completions", body, signal)) {
        const output = outputOf(chunk, request, first !== undefined);
        if (!output) continue;
        if (first) Object.assign(output, first);
        first = undefined;
        // It may have been sent only some of the stop tokens.
        const cut = cutAtStop(output, request.stopTokenIds);
        // The response ends right after a finish. Reading that far keeps the connection for another request.
        if (output.finish) last = cut;
        else yield cut;
      }
      if (last) yield last;
    } catch (error) {
      if (last) return yield last;
      // By default vLLM fails a request whose KV it cannot fetch, as when the prefill server has just died.
      const { code, message } = StatorError.from(error);
      if (!first || request.kvTicket === undefined || signal.aborted || code !== Code.Internal) throw error;
      this.context.logger.warn({ cause: message }, "cannot go on from a remote prefill; computing the prompt here");
      yield* this.stream({ ...request, kvTicket: undefined }, signal);
    }
  }

  protected override report(changes?: readonly CacheChange[]): void {
    this.#ownPeak = Math.max(this.#ownPeak, this.own.running + this.own.waiting);
    super.report(changes);
  }

  protected override async poll(): Promise<void> {
    await super.poll();
    const { model, metrics, listed } = await readState(this.context.http);
    this.checkUnchanged(model);
    this.adapterLoader.update(listed);
    // While a long prompt is computed, only the cache's usage changes.
    if (metrics.tokens !== this.metrics.tokens || metrics.cacheUsage !== this.metrics.cacheUsage)
      this.stalls.noteProgress();
    this.metrics = metrics;
    const { running, waiting, preemptions } = this.metrics;
    const requests = Math.max(running + waiting - this.#ownPeak, 0);
    const usedTokens = this.load.usedBlocks * (this.facts.blockSize ?? 0);
    this.#others = { requests, contextTokens: Math.round((requests * usedTokens) / Math.max(running, 1)) };
    this.#ownPeak = 0;
    this.work.preemptions = preemptions;
    this.report();
  }

  protected async findEvents(given: EventSource | undefined): Promise<EventSource | string> {
    if (!this.facts.blockSize || !this.totalBlocks)
      return "vLLM's metrics do not describe its cache: drop --disable-log-stats";
    if (this.metrics.caches.length > 1) return "vLLM picks among its data-parallel ranks itself";
    return given ?? findEventSource(this.context.http);
  }

  #modelFor({ cacheKey: { adapter } }: EngineRequest): string {
    return adapter ? this.adapterLoader.nameOf(adapter) : this.facts.model;
  }

  async #prefill(request: EngineRequest, signal: AbortSignal): Promise<KvTicket> {
    const call = this.begin(request, signal);
    try {
      const cachedTokens = this.handoff.cachedTokens(request);
      this.blocks?.expect(request);
      const body = prefillBody(this.#modelFor(request), request);
      const { kv_transfer_params: params } = await this.context.http.json(
        Prefilled,
        "/v1/completions",
        body,
        call.signal,
      );
      call.advance({ tokens: [], cachedTokens });
      if (params) return { ticket: JSON.stringify(params), cachedTokens };
      throw new StatorError(Code.Unimplemented, "vLLM gave no kv_transfer_params: start it with --kv-transfer-config");
    } catch (error) {
      throw call.explain(error);
    } finally {
      call.end();
    }
  }
}

async function readState(http: EngineHttp): Promise<{
  model: Omit<EngineFacts, "features" | keyof typeof CAPACITY>;
  metrics: VllmMetrics;
  listed: ListedModel[];
}> {
  const [{ id, root, max_model_len: contextLength }, ...listed] = (await http.json(Models, "/v1/models")).data;
  const metrics = parseMetrics(await http.text("/metrics"));
  const [cache] = metrics.caches;
  const blockSize = Number(cache?.block_size) || undefined;
  return {
    model: { model: id, identity: [root ?? id, cache?.cache_dtype], contextLength, blockSize },
    metrics,
    listed,
  };
}

import { z } from "zod";
import { Code, StatorError } from "../../../common/stator-error.js";
import { Feature } from "../../../gen/stator/v1/model_card_pb.js";
import type { EngineLoad } from "../../../kv/cache-change.js";
import type { EngineOutput, EngineRequest } from "../../engine.js";
import { cutAtStop } from "../cut-at-stop.js";
import type { VllmEvent } from "../events/event-batch.js";
import type { EventSource } from "../events/event-feed.js";
import { CAPACITY, PublishingEngine } from "../events/publishing-engine.js";
import type { OutsideAdapter, OutsideContext } from "../outside-engine.js";
import { generateBody } from "./generate-body.js";
import { SGLANG_LAUNCHER } from "./launch.js";

/** No penalties, as its repetition penalty leaves the prompt out and ends at 2. */
const FEATURES = [Feature.LOGIT_BIAS, Feature.MIN_TOKENS, Feature.JSON_SCHEMA];

const ModelInfo = z.object({ model_path: z.string(), served_model_name: z.string().nullish() });
const ServerInfo = z.object({
  max_req_input_len: z.int().min(2),
  max_total_num_tokens: z.int().min(1),
  page_size: z.int().min(1).nullish(),
  kv_cache_dtype: z.string().nullish(),
  dp_size: z.int().nullish(),
  incremental_streaming_output: z.boolean().nullish(),
  kv_events: z.object({ endpoint_port_base: z.int(), block_size: z.int().min(1) }).nullish(),
  kv_events_config: z.string().nullish(),
});
const Text = z.object({ text: z.string() });

interface Chunk {
  output_ids: number[];
  meta_info: { cached_tokens?: number; finish_reason: { type: string; message?: string; status_code?: number } | null };
}

export const SGLANG: OutsideAdapter = {
  serverName: "SGLang",
  traits: { hasEventSockets: true, usesGpu: true },
  launcher: SGLANG_LAUNCHER,
  async connect(context) {
    const model = await context.http.json(ModelInfo, "/model_info");
    return new SglangEngine(context, model, await context.http.json(ServerInfo, "/server_info"));
  },
};

/** An SGLang server, by its native port and its KV events. */
class SglangEngine extends PublishingEngine {
  constructor(
    context: OutsideContext,
    model: z.infer<typeof ModelInfo>,
    private readonly server: z.infer<typeof ServerInfo>,
  ) {
    const blockSize = server.kv_events?.block_size ?? server.page_size ?? 1;
    const facts = {
      model: model.served_model_name ?? model.model_path,
      identity: [model.model_path, server.kv_cache_dtype],
      contextLength: server.max_req_input_len,
      blockSize,
      features: FEATURES,
      ...CAPACITY,
    };
    super(context, facts, Math.floor(server.max_total_num_tokens / blockSize));
  }

  override get load(): EngineLoad {
    const { totalBlocks } = this;
    const usedBlocks = Math.min(Math.ceil(this.own.contextTokens / this.facts.blockSize!), totalBlocks);
    return { ...this.own, usedBlocks, cachedBlocks: this.blocks?.size ?? 0, totalBlocks };
  }

  async detokenize(tokens: number[]): Promise<string> {
    const body = { model: this.facts.model, tokens, skip_special_tokens: false };
    return (await this.context.http.json(Text, "/detokenize", body)).text;
  }

  /** Not /health, which makes a token and can wait behind a long prompt. */
  protected override async poll(): Promise<void> {
    const { model_path: path } = await this.context.http.json(ModelInfo, "/model_info");
    this.checkUnchanged({ identity: [path, this.server.kv_cache_dtype] });
  }

  protected async *stream(request: EngineRequest, signal: AbortSignal): AsyncGenerator<EngineOutput> {
    const { http, vocabulary } = this.context;
    this.blocks?.expect(request);
    let received = 0;
    const chunks = http.events<Chunk>("/generate", generateBody(request, vocabulary.eosTokenId), signal);
    for await (const { output_ids: ids, meta_info: info } of chunks) {
      const reason = info.finish_reason;
      if (reason && reason.type !== "stop" && reason.type !== "length") {
        const code = reason.status_code === 400 ? Code.InvalidArgument : Code.Internal;
        throw new StatorError(code, `SGLang gave up an answer: ${reason.message ?? reason.type}`);
      }
      // By default each chunk repeats the whole answer.
      const tokens = this.server.incremental_streaming_output ? ids : ids.slice(received);
      if (tokens.length === 0 && !reason) continue;
      const first = received === 0 && { cachedTokens: info.cached_tokens ?? 0 };
      yield cutAtStop({ ...first, tokens, finish: reason?.type as EngineOutput["finish"] }, request.stopTokenIds);
      received += tokens.length;
    }
  }

  protected async findEvents(given: EventSource | undefined): Promise<EventSource | string> {
    const { dp_size: ranks, kv_events: events, kv_events_config: config } = this.server;
    if ((ranks ?? 1) > 1) return "SGLang picks among its data-parallel ranks itself";
    if (given) return given;
    if (!events) return "SGLang publishes no KV events: start it with --kv-events-config";
    const at = (port: string | number): string => `tcp://${new URL(this.context.http.url).hostname}:${port}`;
    const replayPort = /"replay_endpoint"\s*:\s*"tcp:[^"]*:(\d+)"/.exec(config ?? "")?.[1];
    return { events: at(events.endpoint_port_base), replay: replayPort && at(replayPort) };
  }

  /** vLLM has a prompt's salt among the extra keys of its first block. */
  protected override translate(event: VllmEvent): VllmEvent {
    if (event.type !== "BlockStored" || event.parent_block_hash != null) return event;
    return { ...event, extra_keys: [event.cache_salt ? [event.cache_salt] : null] };
  }
}

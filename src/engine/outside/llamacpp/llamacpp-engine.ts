import { z } from "zod";
import { Code, StatorError } from "../../../common/stator-error.js";
import { Feature } from "../../../gen/stator/v1/model_card_pb.js";
import type { CacheKey } from "../../../kv/cache-key.js";
import type { EngineOutput, EngineRequest } from "../../engine.js";
import { cutAtStop } from "../cut-at-stop.js";
import type { EngineHttp } from "../engine-http.js";
import { type EngineFacts, type OutsideAdapter, OutsideEngine } from "../outside-engine.js";
import { llamacppChatRoute } from "./chat-route.js";
import { completionBody, tokensOwed } from "./completion-body.js";
import { DroppedTokens } from "./dropped-tokens.js";
import { GbnfCompiler } from "./gbnf-compiler.js";
import { LLAMACPP_LAUNCHER } from "./launch.js";

/**
 * No presence penalty, as llama-server's counts the prompt, and no bias can undo that. No logprobs, as it skips tokens
 * that split a character.
 */
const FEATURES = [
  Feature.REPETITION_PENALTY,
  Feature.FREQUENCY_PENALTY,
  Feature.MIN_TOKENS,
  Feature.LOGIT_BIAS,
  Feature.JSON_SCHEMA,
  Feature.TAGGED_SCHEMAS,
  Feature.TAG_LISTS,
  Feature.DELAYED_CONSTRAINT,
];
/** Two batches of its default size. */
const BACKLOG_TOKENS = 4096;

const Props = z.object({
  default_generation_settings: z.object({ n_ctx: z.int().min(2) }),
  model_path: z.string(),
  modalities: z.object({ vision: z.boolean() }).optional(),
  total_slots: z.int().min(0).default(0),
});
const Meta = z.object({ n_vocab: z.int().min(1), n_params: z.number(), size: z.number() });
const Models = z.object({ data: z.array(z.object({ id: z.string(), meta: Meta })).length(1) });
const Tokens = z.object({ tokens: z.array(z.int().min(0)).min(1) });
const Text = z.object({ content: z.string() });

/** The last chunk has `stop`, and no tokens. */
interface Chunk {
  content: string;
  tokens: number[];
  tokens_predicted: number;
  stop: boolean;
  stop_type?: string;
  timings?: { cache_n?: number };
}

export const LLAMACPP: OutsideAdapter = {
  serverName: "llama-server",
  traits: {},
  launcher: LLAMACPP_LAUNCHER,
  connect: async (context) => new LlamacppEngine(context, await readFacts(context.http)),
};

/** llama.cpp's llama-server. It publishes no cache events. */
class LlamacppEngine extends OutsideEngine {
  override readonly chatRoute = llamacppChatRoute(this.facts.contextLength, (key) => this.#mayReuseCache(key));
  readonly #dropped = new DroppedTokens(this.context.vocabulary);
  readonly #grammars = new GbnfCompiler();
  /** False from the first salted prompt on. Deciding prompt by prompt would leak, by timing, what others have sent. */
  #reusesCache = true;

  async detokenize(tokens: number[]): Promise<string> {
    const known = tokens.filter((token) => token < this.facts.vocabSize!);
    return (await this.context.http.json(Text, "/detokenize", { tokens: known })).content;
  }

  override async close(): Promise<void> {
    await super.close();
    await this.#grammars.close();
  }

  protected override async poll(): Promise<void> {
    await super.poll();
    this.checkUnchanged(await readFacts(this.context.http));
  }

  protected async *stream(request: EngineRequest, signal: AbortSignal): AsyncGenerator<EngineOutput> {
    if (request.controls?.constraint && request.controls.minTokens > 0) {
      const message = "min_tokens is not supported here: llama-server cannot apply it to a schema or a tool's call";
      throw new StatorError(Code.Unimplemented, message, { field: "min_tokens" });
    }
    const { stopTokenIds } = request;
    const sequence = [...request.tokens];
    const maxLength = sequence.length + request.maxTokens;
    for (;;) {
      // The server knows nothing of the request's stop tokens, so they are applied here.
      for await (const { tokens, cachedTokens, finish } of this.#run(request, sequence, maxLength, signal)) {
        const output = cutAtStop({ tokens, finish }, stopTokenIds);
        if (sequence.length === request.tokens.length) output.cachedTokens = cachedTokens ?? 0;
        sequence.push(...output.tokens);
        if (output.finish !== "stop" && sequence.length >= maxLength) output.finish = "length";
        yield output;
      }
    }
  }

  #mayReuseCache({ salt }: CacheKey): boolean {
    if (salt !== "" && this.#reusesCache) {
      this.#reusesCache = false;
      this.context.logger.warn(
        {},
        "llama-server cannot keep a cache_salt's prompts apart, so its cache is no longer reused",
      );
    }
    return this.#reusesCache;
  }

  /** One call's worth of what follows `sequence`. Without a finish, the answer needs another call. */
  async *#run(
    request: EngineRequest,
    sequence: readonly number[],
    maxLength: number,
    signal: AbortSignal,
  ): AsyncGenerator<EngineOutput> {
    const constraint = request.controls?.constraint;
    // Stop tokens are forbidden for a whole call, so one ends where they may come again.
    const count = Math.min(maxLength - sequence.length, tokensOwed(request, sequence.length) || Infinity);
    const body = {
      ...completionBody(request, [...sequence], count),
      grammar: constraint && (await this.#grammars.grammarOf(constraint, signal)),
      cache_prompt: this.#mayReuseCache(request.cacheKey),
      stream: true,
      timings_per_token: true,
      response_fields: ["stop", "stop_type", "tokens_predicted", "timings"],
    };
    // A grammar would begin afresh in another call.
    const isOnlyCall = constraint !== undefined;
    let received = 0;
    let last: Chunk | undefined;
    for await (const chunk of this.context.http.events<Chunk>("/completion", body, signal)) {
      const missing = chunk.stop ? 0 : chunk.tokens_predicted - received - chunk.tokens.length;
      const found = missing > 0 ? this.#dropped.recover(chunk.content, missing, chunk.tokens[0]!) : [];
      if (chunk.stop || !found) {
        last = chunk;
        break;
      }
      received = chunk.tokens_predicted;
      yield { tokens: [...found, ...chunk.tokens], cachedTokens: chunk.timings?.cache_n };
    }
    if (!last?.tokens_predicted || (isOnlyCall && !last.stop))
      throw new StatorError(Code.Internal, `${this.context.http.name} ended an answer without finishing it`);
    const cachedTokens = last.timings?.cache_n;
    const isEndToken = last.stop_type === "eos";
    if (last.tokens_predicted > received && !isOnlyCall) {
      // Bytes that are no text, or that stop inside a character, are drawn again by a call that drops no ids.
      const again = {
        ...completionBody(request, [...sequence], last.tokens_predicted - received),
        cache_prompt: this.#reusesCache,
        response_fields: ["tokens"],
      };
      const { tokens } = await this.context.http.json(Tokens, "/completion", again, signal);
      yield { tokens, cachedTokens };
    } else if (isOnlyCall || (!isEndToken && received < count)) {
      yield { tokens: [], cachedTokens, finish: isEndToken ? "stop" : "length" };
    }
  }
}

async function readFacts(http: EngineHttp): Promise<EngineFacts> {
  const props = await http.json(Props, "/props");
  const { id, meta } = (await http.json(Models, "/v1/models")).data[0]!;
  return {
    model: id,
    identity: [props.model_path.split(/[\\/]/).at(-1), meta.n_params, meta.size],
    // The context of one slot, not of the whole server.
    contextLength: props.default_generation_settings.n_ctx,
    vocabSize: meta.n_vocab,
    features: FEATURES,
    hasVision: props.modalities?.vision ?? false,
    slots: props.total_slots,
    backlogTokens: BACKLOG_TOKENS,
  };
}

import { createHash } from "node:crypto";
import { pause } from "../common/abort.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import { EngineHttp } from "../engine/outside/engine-http.js";
import { LlamacppEngine } from "../engine/outside/llamacpp/llamacpp-engine.js";
import type { OutsideEngine } from "../engine/outside/outside-engine.js";
import { VllmEngine } from "../engine/outside/vllm/vllm-engine.js";
import { DEFAULT_CACHE_KEY } from "../kv/cache-key.js";
import type { TextModel } from "../prompt/text-model.js";
import type { LoadedModel, LoadHooks, ModelOptions } from "./load-model.js";
import { cardOf, type ModelText } from "./model-text.js";

/** What each is called in messages. */
export const OUTSIDE_ENGINES = { vllm: "vLLM", llamacpp: "llama-server" };

const RETRY_MS = 500;
const AWAY = [Code.Unavailable, Code.Internal, Code.ResourceExhausted];
/** At an address that has been right, these come from a proxy that has nothing behind it. */
const AWAY_SINCE = [...AWAY, Code.NotFound, Code.FailedPrecondition];
/** Two vocabularies that agree on its ids are hardly different ones. */
const PROBE = "Quizzical herons weigh 1,024 naïve tokens: 東京, Привет";

/** Where an outside engine is. */
export interface EngineAddress {
  url: string;
  apiKey: string | undefined;
  /** vLLM's ZeroMQ addresses, in place of those that it tells. */
  events: string | undefined;
  replay: string | undefined;
}

/** Waits for as long as the engine is away. Throws if it is there but cannot be served, or when the signal aborts. */
export async function connectOutsideModel(
  modelText: ModelText,
  options: ModelOptions,
  hooks: LoadHooks,
  /** After an outage. */
  last?: { hasStalled: boolean },
): Promise<LoadedModel> {
  const { url, apiKey } = options.outside!;
  const http = new EngineHttp(OUTSIDE_ENGINES[options.engine as keyof typeof OUTSIDE_ENGINES], url, apiKey);
  for (let told = ""; ; await pause(RETRY_MS, hooks.signal)) {
    hooks.signal?.throwIfAborted();
    let engine: OutsideEngine | undefined;
    try {
      await http.text("/health");
      engine = await connect(http, modelText.text, options, hooks);
      await checkTokenizer(engine, modelText.text, options.model, hooks);
      if (last?.hasStalled) await awaitToken(engine, hooks.signal);
      await engine.start();
      return describe(engine, modelText, options, hooks);
    } catch (cause) {
      await engine?.close();
      hooks.signal?.throwIfAborted();
      const error = StatorError.from(cause);
      if (!(last ? AWAY_SINCE : AWAY).includes(error.code)) throw withAdvice(error, url);
      if (error.message !== told) hooks.logger.warn({ cause: error.message }, `waiting for ${http.name} at ${url}`);
      told = error.message;
    }
  }
}

function connect(http: EngineHttp, text: TextModel, options: ModelOptions, hooks: LoadHooks): Promise<OutsideEngine> {
  const { listener, logger } = hooks;
  const { events, replay } = options.outside!;
  return options.engine === "vllm"
    ? VllmEngine.connect(http, listener, { source: events ? { events, replay } : undefined, logger })
    : LlamacppEngine.connect(
        http,
        listener,
        { size: text.vocabSize, bytesOf: (token) => text.tokenBytes(token) },
        logger,
      );
}

function describe(engine: OutsideEngine, modelText: ModelText, options: ModelOptions, hooks: LoadHooks): LoadedModel {
  const { facts } = engine;
  const identity = createHash("sha256").update(JSON.stringify([facts.identity, modelText.tokenizerDigest]));
  const own = {
    name: facts.model,
    contextLength: Math.min(facts.contextLength, options.contextLength ?? Infinity),
    // For an engine that has no blocks, it is the grain of the routers' guesses.
    blockSize: facts.blockSize ?? options.blockSize,
    features: facts.features,
    fingerprint: `${options.engine}-${identity.digest("hex").slice(0, 32)}`,
  };
  return {
    engine,
    card: cardOf(modelText, own, options, hooks.logger),
    vocabSize: Math.min(modelText.text.vocabSize, facts.vocabSize ?? Infinity),
    embeddingSize: 0,
    textFiles: modelText.textFiles,
    reportsCache: engine.reportsCache,
    outage: { begins: engine.ended, reconnect: () => connectOutsideModel(modelText, options, hooks, engine.stalls) },
  };
}

/** An engine that has hung passes every other check. */
async function awaitToken(engine: OutsideEngine, signal = new AbortController().signal): Promise<void> {
  const sampling = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
  const request = { tokens: [0], maxTokens: 1, sampling, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY };
  for await (const _ of engine.generate(request, signal)) return;
}

/** Only what ids mean matters. The engine never splits text for Stator. */
async function checkTokenizer(engine: OutsideEngine, text: TextModel, model: string, hooks: LoadHooks): Promise<void> {
  const tokens = [...(await text.encodeText(PROBE)), ...(text.eosTokenId === undefined ? [] : [text.eosTokenId])];
  const ours = Buffer.concat(tokens.map((token) => text.tokenPiece(token))).toString();
  let theirs: string;
  try {
    theirs = await engine.detokenize(tokens);
  } catch (cause) {
    const { code, message, cause: fault } = StatorError.from(cause);
    // Only an engine that has answered is known to lack the route.
    const brokeOff = code === Code.Internal && fault !== undefined;
    if (brokeOff || [Code.Unavailable, Code.ResourceExhausted, Code.Unauthenticated].includes(code)) throw cause;
    return hooks.logger.warn({ cause: message }, "cannot check that --model has the engine's tokenizer");
  }
  // Tokenizers differ in the spaces that they put beside special tokens.
  if (theirs.replace(/\s/g, "") === ours.replace(/\s/g, "")) return;
  const evidence = `what it writes as ${quote(ours)} the engine reads as ${quote(theirs)}`;
  throw new StatorError(Code.InvalidArgument, `--model ${model} does not have the engine's tokenizer: ${evidence}`);
}

function withAdvice(error: StatorError, url: string): StatorError {
  const advice = {
    [Code.Unauthenticated]: "give its key in STATOR_ENGINE_API_KEY or --engine-api-key-file",
    [Code.NotFound]: `check --engine, and that ${url} is the server's root`,
  }[error.code as Code.Unauthenticated | Code.NotFound];
  return advice ? new StatorError(Code.FailedPrecondition, `${error.message}; ${advice}`, { cause: error }) : error;
}

import { createHash } from "node:crypto";
import { pause } from "../common/abort.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import { LlamacppEngine } from "../engine/llamacpp/llamacpp-engine.js";
import { EngineHttp } from "../engine/outside/engine-http.js";
import type { OutsideEngine } from "../engine/outside/outside-engine.js";
import { VllmEngine } from "../engine/vllm/vllm-engine.js";
import type { TextModel } from "../text/text-model.js";
import type { LoadedModel, LoadHooks, ModelOptions } from "./load-model.js";
import { cardOf, type ModelText } from "./model-text.js";

/** What each is called in messages. */
export const OUTSIDE_ENGINES = { vllm: "vLLM", llamacpp: "llama-server" };

const RETRY_MS = 500;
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
      await engine.start();
      return describe(engine, modelText, options, hooks);
    } catch (cause) {
      await engine?.close();
      const error = StatorError.from(cause);
      if (![Code.Unavailable, Code.Internal, Code.ResourceExhausted].includes(error.code)) throw withAdvice(error, url);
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
    outage: { begins: engine.ended, reconnect: () => connectOutsideModel(modelText, options, hooks) },
  };
}

/** Only what ids mean matters. The engine never splits text for Stator. */
async function checkTokenizer(engine: OutsideEngine, text: TextModel, model: string, hooks: LoadHooks): Promise<void> {
  const tokens = [...(await text.encodeText(PROBE)), ...(text.eosTokenId === undefined ? [] : [text.eosTokenId])];
  const ours = Buffer.concat(tokens.map((token) => text.tokenPiece(token))).toString();
  let theirs: string;
  try {
    theirs = await engine.detokenize(tokens);
  } catch (cause) {
    const { code, message } = StatorError.from(cause);
    if (code === Code.Unavailable || code === Code.Unauthenticated) throw cause;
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

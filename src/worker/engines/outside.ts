import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import { EngineHttp } from "../../engine/outside/engine-http.js";
import type { OutsideAdapter, OutsideEngine } from "../../engine/outside/outside-engine.js";
import { CapacitySchema } from "../../gen/stator/v1/model_card_pb.js";
import { DEFAULT_CACHE_KEY } from "../../kv/cache-key.js";
import type { TextModel } from "../../prompt/text-model.js";
import { cardOf, type ModelText } from "../model-text.js";
import {
  DEFAULT_BLOCK_SIZE,
  type EngineDefinition,
  type LoadedModel,
  type LoadHooks,
  type ModelOptions,
} from "./definition.js";
import { detectModel, filesOf } from "./detect-model.js";
import { servedNameOf, withServer } from "./launch.js";
import { connectRelayed } from "./openai.js";
import { withPictures } from "./outside-pictures.js";
import { isGgufEmbedder, readDownloadedText, readOutsideText } from "./outside-text.js";
import { untilAnswered } from "./until-answered.js";

/** If the engine decodes the ids of this text as we do, it almost surely has the same vocabulary. */
const PROBE = "Quizzical herons weigh 1,024 naïve tokens: 東京, Привет";

/** The table's row for an engine in another process. Only the model's tokenizer and settings are downloaded. */
export function outsideEngine(adapter: OutsideAdapter): EngineDefinition {
  const load: EngineDefinition["load"] = async (given, hooks) => {
    const options = { ...given, model: filesOf(await detectModel(adapter.serverName, given, hooks), given) };
    const known = await readOutsideText(options, hooks);
    return withServer(adapter, "generate", options, hooks, async (located, own) =>
      connectOutsideModel(adapter, known ?? (await readDownloadedText(located, own)), located, own),
    );
  };
  // Each of these servers has OpenAI's route for embeddings.
  const loadRelayed: EngineDefinition["loadRelayed"] = async (options, hooks) => {
    const { task = "auto" } = options;
    if (task === "generate") return undefined;
    const { name: model, files = "" } = await detectModel(adapter.serverName, options, hooks);
    if (task === "auto" && !(await isGgufEmbedder(files))) return undefined;
    return withServer(adapter, "embed", options, hooks, (located, own) =>
      connectRelayed(
        adapter.serverName,
        options.launch ? servedNameOf(model) : model,
        { ...located, task: "embed" },
        own,
      ),
    );
  };
  return { ...adapter.traits, isOutside: true, isLaunchable: adapter.launcher !== undefined, load, loadRelayed };
}

/** Waits for as long as the engine is away. Throws if it is there but cannot be served, or when the signal aborts. */
export async function connectOutsideModel(
  adapter: OutsideAdapter,
  modelText: ModelText,
  options: ModelOptions,
  hooks: LoadHooks,
  /** The last connection, if this one follows an outage. */
  last?: { hasStalled: boolean },
): Promise<LoadedModel> {
  const { url, apiKey, ...sockets } = options.outside!;
  const http = new EngineHttp(adapter.serverName, url, apiKey);
  const wait = { isAfterOutage: last !== undefined, isQuiet: options.launch !== undefined };
  return untilAnswered(http, hooks, wait, async () => {
    await http.text("/health");
    const engine = await adapter.connect({ ...hooks, http, sockets, vocabulary: modelText.text });
    try {
      await checkTokenizer(engine, modelText.text, options.tokenizer ?? options.model, hooks);
      if (last?.hasStalled) await awaitToken(engine, hooks.signal);
      await engine.start();
      const { ended, stalls } = engine;
      const reconnect = (): Promise<LoadedModel> => connectOutsideModel(adapter, modelText, options, hooks, stalls);
      return { ...describe(adapter, engine, modelText, options, hooks), outage: { begins: ended, reconnect } };
    } catch (error) {
      await engine.close();
      throw error;
    }
  });
}

function describe(
  { serverName }: OutsideAdapter,
  engine: OutsideEngine,
  modelText: ModelText,
  options: ModelOptions,
  hooks: LoadHooks,
): LoadedModel {
  const { facts } = engine;
  const identity = createHash("sha256").update(JSON.stringify([facts.identity, modelText.tokenizerDigest]));
  const own = {
    name: facts.model,
    contextLength: Math.min(facts.contextLength, options.contextLength ?? Infinity),
    // Routers need a block size to guess at the cache of an engine that has no blocks.
    blockSize: facts.blockSize ?? options.blockSize ?? DEFAULT_BLOCK_SIZE,
    features: facts.features,
    limits: facts.limits,
    capacity: create(CapacitySchema, {
      maxRunning: options.maxBatchSize ?? facts.slots,
      backlogTokens: facts.backlogTokens,
    }),
    fingerprint: `${options.engine}-${identity.digest("hex").slice(0, 32)}`,
  };
  const card = cardOf(modelText, own, options, hooks.logger);
  const route = (facts.hasVision ?? modelText.hasVision) ? engine.chatRoute : undefined;
  return {
    engine,
    ...(route ? withPictures(card, route, { name: serverName, model: facts.model }, options) : { card }),
    vocabSize: Math.min(modelText.text.vocabSize, facts.vocabSize ?? Infinity),
    embeddingSize: 0,
    textFiles: modelText.textFiles,
    reportsCache: engine.reportsCache,
  };
}

/** Waits until the engine makes a token. A hung engine passes every other check. */
async function awaitToken(engine: OutsideEngine, signal = new AbortController().signal): Promise<void> {
  const sampling = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
  const request = { tokens: [0], maxTokens: 1, sampling, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY };
  for await (const _ of engine.generate(request, signal)) return;
}

/** Checks only decoding, since the engine is sent token ids and never text. */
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

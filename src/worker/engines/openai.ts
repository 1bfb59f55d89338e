import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { withAwakeTimeout } from "../../common/abort.js";
import { invalid } from "../../common/stator-error.js";
import { EngineHttp } from "../../engine/outside/engine-http.js";
import { OpenAiServer } from "../../engine/outside/openai/openai-server.js";
import { MediaKind } from "../../gen/stator/v1/generate_pb.js";
import { Feature, ModelCardSchema, ModelInput, ModelKind } from "../../gen/stator/v1/model_card_pb.js";
import type { RelayedModel } from "../relay-worker.js";
import type { EngineDefinition, LoadHooks, ModelOptions } from "./definition.js";
import { detectModel } from "./detect-model.js";
import { untilAnswered } from "./until-answered.js";

const FEATURES = [Feature.TOOLS, Feature.JSON_SCHEMA, Feature.TEMPLATE_VARIABLES];
const OPENAI_PENALTIES = [Feature.PRESENCE_PENALTY, Feature.FREQUENCY_PENALTY];
/** In a gateway's stand-ins for tokens, of four characters each. */
const BLOCK_SIZE = 64;
const BACKLOG_TOKENS = 32_768;
/** The server may have to load the model first. */
const TRIAL_MS = 300_000;

export const OPENAI: EngineDefinition = {
  isOutside: true,
  takesText: true,
  async loadRelayed(options, hooks) {
    const { name } = await detectModel("the engine", options, hooks);
    return connectRelayed("the engine", name, options, hooks);
  },
  load: ({ model }) => Promise.reject(invalid("--model", "must take text with --engine openai", model)),
};

/** Waits for as long as the server is away. `model` is the server's name for it. */
export async function connectRelayed(
  serverName: string,
  model: string,
  options: ModelOptions,
  hooks: LoadHooks,
): Promise<RelayedModel> {
  const { url, baseUrl = `${url}/v1`, apiKey } = options.outside!;
  const http = new EngineHttp(serverName, baseUrl, apiKey);
  const server = new OpenAiServer(http, model);
  const task = options.task === "generate" || options.task === "embed" ? options.task : "auto";
  const facts = await untilAnswered(http, hooks, { isQuiet: options.launch !== undefined }, () =>
    withAwakeTimeout(TRIAL_MS, hooks.signal, (signal) => server.examine(task, signal)),
  );
  const { dimensions } = facts;
  const ofChat = {
    kinds: [ModelKind.CHAT, ModelKind.COMPLETIONS],
    features: [...FEATURES, ...(server.takesRepetitionPenalty ? [Feature.PENALTIES] : OPENAI_PENALTIES)],
    media: [MediaKind.IMAGE],
    blockSize: BLOCK_SIZE,
  };
  const card = create(ModelCardSchema, {
    name: options.servedModelName ?? model,
    input: ModelInput.TEXT,
    ...(dimensions > 0 ? { kinds: [ModelKind.EMBEDDINGS], dimensions } : ofChat),
    contextLength: options.contextLength ?? facts.contextLength,
    fingerprint: `${options.engine}-${createHash("sha256").update(`${model}\n${dimensions}`).digest("hex").slice(0, 32)}`,
    interchangeGroup: options.interchangeable,
    engine: options.engine,
    isOverflow: options.overflow,
    capacity: { maxRunning: options.maxBatchSize ?? 0, backlogTokens: BACKLOG_TOKENS },
  });
  return { server, card };
}

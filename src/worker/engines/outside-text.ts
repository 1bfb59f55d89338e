import { join } from "node:path";
import { z } from "zod";
import { isJsonObject } from "../../common/json.js";
import { EngineHttp } from "../../engine/outside/engine-http.js";
import { openCheckpoint } from "../../model/checkpoint.js";
import { readJsonObject } from "../../model/config-fields.js";
import { parseGgufReference } from "../../model/gguf-reference.js";
import { TextModel } from "../../prompt/text-model.js";
import { type GgufMetadata, readGgufMetadata } from "../../tokenizer/gguf/gguf-metadata.js";
import { endTokensOfGguf, textFilesOfGguf } from "../../tokenizer/gguf/gguf-text-files.js";
import { digestOf } from "../../tokenizer/text-files.js";
import { type ModelText, readModelText } from "../model-text.js";
import type { LoadHooks, ModelOptions } from "./definition.js";
import { untilAnswered } from "./until-answered.js";

const Props = z.object({ model_path: z.string() });

/** An outside engine's tokenizer, template and defaults. Undefined if they are in a file that it has yet to download. */
export async function readOutsideText(
  { model, tokenizer = model, launch, engine }: ModelOptions,
  { onProgress }: LoadHooks,
): Promise<ModelText | undefined> {
  const gguf = parseGgufReference(tokenizer);
  if (gguf?.path) return modelTextOfGguf(await readGgufMetadata(gguf.path));
  // Only a launched server's download is on this host.
  if (gguf && launch && engine === "llamacpp") return undefined;
  const { directory } = await openCheckpoint(tokenizer, { weights: false, onProgress });
  const config = await readJsonObject(join(directory, "config.json"));
  return { ...(await readModelText(directory)), hasVision: isJsonObject(config.vision_config) };
}

/** Waits until llama-server has its file, and reads that. */
export async function readDownloadedText({ outside }: ModelOptions, hooks: LoadHooks): Promise<ModelText> {
  const http = new EngineHttp("llama-server", outside!.url, outside!.apiKey);
  const { model_path: path } = await untilAnswered(http, hooks, { isQuiet: true }, () => http.json(Props, "/props"));
  return modelTextOfGguf(await readGgufMetadata(path));
}

export async function isGgufEmbedder(model: string): Promise<boolean> {
  const path = parseGgufReference(model)?.path;
  return path !== undefined && (await readGgufMetadata(path)).isEmbedder;
}

function modelTextOfGguf(metadata: GgufMetadata): ModelText {
  const textFiles = textFilesOfGguf(metadata);
  const { temp: temperature, top_k: topK, top_p: topP, min_p: minP } = metadata.sampling;
  const sampling = { temperature, topK, topP, minP };
  const generation = {
    stopTokenIds: endTokensOfGguf(metadata.tokenizer),
    sampling,
    contextLength: undefined,
    ignored: [],
  };
  return { textFiles, text: TextModel.load(textFiles), generation, tokenizerDigest: digestOf(textFiles) };
}

import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import { MODULES_FILE, moduleFiles, readModules } from "../sentence-modules.js";
import { isContainedPath } from "./contained-path.js";

export const CONFIG_FILE = "config.json";
export const TOKENIZER_FILE = "tokenizer.json";
const OPTIONAL_FILES = [
  "generation_config.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
  "chat_template.json",
  "additional_chat_templates/tool_use.jinja",
  "preprocessor_config.json",
  "processor_config.json",
  TOKENIZER_FILE,
];
const WEIGHTS_FILE = "model.safetensors";
const INDEX_FILE = "model.safetensors.index.json";

const MAX_INDEX_BYTES = 64 * 1024 * 1024;
const MAX_SHARDS = 10_000;
const shardIndex = z.object({ weight_map: z.record(z.string(), z.string()) });

/** The checkpoint was reached, and lacks what Stator needs. */
export class UnusableModel extends StatorError {}

/** Where a checkpoint's files come from: a folder that has them already, or the hub. */
export interface FileSource {
  directory: string;
  /** Puts these files in `directory`, in order, and returns the names of those that the checkpoint lacks. */
  provide(names: readonly string[]): Promise<string[]>;
}

export function folderSource(directory: string): FileSource {
  return {
    directory,
    async provide(names) {
      const sizes = await Promise.all(names.map((name) => fileSize(join(directory, name))));
      return names.filter((_, index) => sizes[index] === undefined);
    },
  };
}

/** Gets from `source` every file that Stator reads and no other, or says which one `model` lacks. */
export async function requireFiles(model: string, source: FileSource, weights: boolean): Promise<void> {
  const has = async (name: string): Promise<boolean> => (await source.provide([name])).length === 0;

  if (!(await source.provide([...OPTIONAL_FILES, MODULES_FILE])).includes(MODULES_FILE)) {
    await source.provide(moduleFiles(await readModules(source.directory), weights));
  }
  // The config comes last, so an interrupted download never looks like a checkpoint that has no chat template.
  if (!(await has(CONFIG_FILE))) throw noConfig(model);
  if (!weights || (await has(WEIGHTS_FILE))) return;
  if (!(await has(INDEX_FILE))) {
    throw unusable(
      model,
      `has no safetensors weights (${WEIGHTS_FILE} or ${INDEX_FILE})`,
      "Choose a model that has them, or convert this one with save_pretrained in transformers.",
    );
  }
  const [lacking] = await source.provide(await readShardNames(model, join(source.directory, INDEX_FILE)));
  if (lacking !== undefined) {
    throw unusable(model, `lacks ${lacking}, which ${INDEX_FILE} lists`, "Get a complete copy of the model.");
  }
}

export function noConfig(model: string): StatorError {
  return unusable(model, `has no ${CONFIG_FILE}`, "Choose a transformers checkpoint, not a GGUF file or an adapter.");
}

/** Undefined where there is no file, as at a link whose target is gone. */
export async function fileSize(path: string): Promise<number | undefined> {
  try {
    const stats = await stat(path);
    return stats.isFile() ? stats.size : undefined;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ENOTDIR") return undefined;
    throw error;
  }
}

async function readShardNames(model: string, path: string): Promise<string[]> {
  const badIndex = (problem: string): StatorError =>
    unusable(model, `has a ${INDEX_FILE} that ${problem}`, "Get an intact copy of the model.");

  if ((await stat(path)).size > MAX_INDEX_BYTES) throw badIndex(`is larger than ${MAX_INDEX_BYTES} bytes`);
  const text = await readFile(path, "utf8");
  let names: string[];
  try {
    names = [...new Set(Object.values(shardIndex.parse(JSON.parse(text)).weight_map))].sort();
  } catch {
    throw badIndex("is not JSON with a weight_map of file names");
  }
  if (names.length === 0 || names.length > MAX_SHARDS) throw badIndex(`lists ${names.length} shards`);
  const stray = names.find((name) => !isContainedPath(name) || !name.endsWith(".safetensors"));
  if (stray !== undefined) throw badIndex(`lists ${quote(stray)}, which is not a safetensors file inside its folder`);
  return names;
}

function unusable(model: string, problem: string, advice: string): StatorError {
  return new UnusableModel(Code.FailedPrecondition, `The model ${model} ${problem}. ${advice}`, { field: "model" });
}

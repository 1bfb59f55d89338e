// The files that sentence-transformers adds to a checkpoint.
import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { isContainedPath } from "./hub/contained-path.js";

export const MODULES_FILE = "modules.json";
export const PROMPTS_FILE = "config_sentence_transformers.json";
export const TRANSFORMER_FILE = "sentence_bert_config.json";

const MAX_BYTES = 2 ** 16;
const folder = z.string().refine((path) => path === "" || isContainedPath(path), "must be inside the model's folder");
const moduleList = z.array(z.object({ type: z.string(), path: folder })).max(32);

/** One stage of the model. */
export interface SentenceModule {
  /** Its Python class. One of the library's own is given by its last name, since versions have moved them. */
  type: string;
  /** The folder of its files, within the checkpoint's. */
  path: string;
}

export async function readModules(directory: string): Promise<SentenceModule[]> {
  const path = join(directory, MODULES_FILE);
  try {
    const { size } = await stat(path);
    if (size > MAX_BYTES) throw new Error(`it must be at most ${MAX_BYTES} bytes, got ${size}`);
    const modules = moduleList.parse(JSON.parse(new TextDecoder().decode(await readFile(path))));
    return modules.map((module) => ({ ...module, type: module.type.replace(/^sentence_transformers\.(\w+\.)*/, "") }));
  } catch (cause) {
    const problem = cause instanceof z.ZodError ? z.prettifyError(cause) : messageOf(cause);
    throw new StatorError(Code.FailedPrecondition, `cannot read ${path}: ${problem}`, { cause });
  }
}

/** The other files that a checkpoint with these modules may have. */
export function moduleFiles(modules: readonly SentenceModule[], weights: boolean): string[] {
  const own = modules.flatMap(({ type, path }) => {
    if (path === "" || type === "Normalize") return [];
    return [`${path}/config.json`, ...(weights && type === "Dense" ? [`${path}/model.safetensors`] : [])];
  });
  return [PROMPTS_FILE, TRANSFORMER_FILE, ...own];
}

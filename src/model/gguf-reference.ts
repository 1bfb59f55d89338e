import { statSync } from "node:fs";
import { basename, resolve } from "node:path";
import { expandHome } from "./hub/settings.js";

const FILE = /(-\d{5}-of-\d{5})?\.gguf$/i;
const ON_HUB = /^\w[\w.-]*\/\w[\w.-]*(:[\w.-]+|-GGUF)$/i;

export interface GgufReference {
  /** What it is served as by default. */
  name: string;
  /** Absolute. Undefined for a repository on the hub, which llama-server downloads. */
  path: string | undefined;
}

/** Reads FILE.gguf, OWNER/REPOSITORY:QUANTIZATION or OWNER/NAME-GGUF. Undefined for any other model, and for a folder. */
export function parseGgufReference(model: string): GgufReference | undefined {
  if (!FILE.test(model) && !ON_HUB.test(model)) return undefined;
  if (statSync(expandHome(model), { throwIfNoEntry: false })?.isDirectory()) return undefined;
  if (FILE.test(model)) return { name: basename(model).replace(FILE, ""), path: resolve(expandHome(model)) };
  return { name: model, path: undefined };
}

import type { Siblings } from "../common/siblings.js";
import type { Guard } from "../http/types.js";
import { type WatchOptions, watchFiles } from "../security/watched-files.js";
import type { KeyDefaults } from "./key-holder.js";
import { KeyRing } from "./key-ring.js";
import { parseKeysFile, sha256Of } from "./keys-file.js";

export interface KeyOptions extends KeyDefaults {
  /** These may see mesh state. */
  keys: readonly string[];
  file: string | undefined;
}

/** Undefined if there are neither keys nor a file. A file that lists no key lets nobody in. */
export async function openGuard(
  { keys, file, ...defaults }: KeyOptions,
  rejections: Record<string, number>,
  options: WatchOptions,
  siblings?: Siblings,
): Promise<Guard | undefined> {
  Object.assign(rejections, { unauthenticated: 0, rate_limit: 0 });
  if (keys.length === 0 && file === undefined) return undefined;
  const ring = new KeyRing(defaults, rejections, options.logger, siblings);
  const given = [...new Set(keys)].map((key, index) => ({
    name: `--api-key ${index + 1}`,
    sha256: sha256Of(key),
    operator: true,
  }));
  if (file === undefined) ring.replace(given);
  else await watchFiles([file], ([text]) => ring.replace([...given, ...parseKeysFile(text!, file)]), options);
  return ring.guard;
}

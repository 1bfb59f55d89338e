// What vLLM and SGLang take in the same form.

import { createHash, createHmac } from "node:crypto";
import type { CacheKey } from "../../kv/cache-key.js";
import type { EngineRequest } from "../engine.js";

/** They allow fewer characters in a salt than Stator does, and publish it in their events. */
export function hashedSalt({ salt, adapter }: CacheKey): string | undefined {
  // vLLM's cache knows an adapter only by its name, which may come to stand for another.
  if (adapter) return createHmac("sha256", adapter).update(salt).digest("hex");
  return salt === "" ? undefined : createHash("sha256").update(salt).digest("hex");
}

/** They refuse a top_p of 0, which keeps only the likeliest token. */
export function cutoffsOf({ sampling }: Pick<EngineRequest, "sampling">): { topK: number; topP: number } {
  return sampling.topP === 0 ? { topK: 1, topP: 1 } : sampling;
}

export function logitBiasOf({ controls }: EngineRequest): object | undefined {
  return controls && Object.keys(controls.logitBias).length > 0 ? controls.logitBias : undefined;
}

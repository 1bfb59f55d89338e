import { expect } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import type { DecodeLimits } from "../../../src/multimodal/media.js";

export const LIMITS: DecodeLimits = { maxPixels: 1_000_000, maxSeconds: 60, timeoutMs: 60_000 };
export const NEVER = new AbortController().signal;

export const refused = (words: string) => ({ code: Code.InvalidArgument, message: expect.stringContaining(words) });

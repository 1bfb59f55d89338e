// Kinds of field that the bodies of several dialects have.
import { z } from "zod";
import { isJsonObject } from "../common/json.js";

export const MAX_UINT32 = 2 ** 32 - 1;
export const REASONING_EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;

export const uint32 = z.int().min(0).max(MAX_UINT32);
/** Any object. Unlike `z.object`, it does not copy or check what is inside, which may be large. */
export const jsonObject = z.custom<Record<string, unknown>>(isJsonObject, "must be an object");

/** A list, for which a string may stand as the one item that `wrap` makes of it. */
export function stringOrList<Item>(wrap: (text: string) => unknown, list: z.ZodType<Item[]>): z.ZodType<Item[]> {
  return z.preprocess((input, { issues }) => {
    if (typeof input === "string") return [wrap(input)];
    if (!Array.isArray(input)) issues.push({ code: "custom", message: "must be a string or an array", input });
    return input;
  }, list);
}

/** For a limit, where a number out of range means the same as the nearest one in range. */
export function toUint32(value: number | null | undefined): number | undefined {
  return value == null ? undefined : Math.min(Math.max(value, 0), MAX_UINT32);
}

import { z } from "zod";
import { option } from "../../cli/options/option-spec.js";
import { BYTE_SIZE, BYTE_SIZE_RULE, parseByteSize } from "../../common/byte-size.js";
import { invalid } from "../../common/stator-error.js";
import { type Entry, expanded, faultAt, shown } from "../../common/yaml/yaml-tree.js";
import { readValue } from "./sections.js";

export const CPU = /^(\d*\.?\d+)(m?)$/;
export const GPU_COUNT = option(z.int().min(0).max(64), "count", "devices for each replica");
/** An index, or a UUID such as GPU-8932f937. */
export const GPU_ID = /^[\w/-]+$/;

export function readThreads(entry: Entry): number {
  const [, amount, thousandths] = match(entry, CPU, "must be a number of cores, such as 4 or 1500m");
  return Math.ceil(Number(amount) / (thousandths ? 1000 : 1));
}

export function readBytes(entry: Entry): number {
  return parseByteSize(match(entry, BYTE_SIZE, BYTE_SIZE_RULE)[0])!;
}

export function readGpu(entry: Entry): number | string[] {
  if (entry.value.kind !== "list") return readValue(entry, GPU_COUNT) as number;
  const ids = expanded(entry.value) as string[];
  if (new Set(ids).size < ids.length || !ids.every((id) => GPU_ID.test(id))) {
    throw refuse(entry, "must list different device ids, such as [0, 1]");
  }
  return ids.length > 0 ? ids : 0;
}

function match(entry: Entry, pattern: RegExp, rule: string): RegExpExecArray {
  const text = expanded(entry.value);
  // The limit keeps the patterns' backtracking short.
  const parts = typeof text === "string" && text.length <= 32 && pattern.exec(text);
  if (!parts) throw refuse(entry, rule);
  return parts;
}

function refuse({ key, at, value }: Entry, rule: string): Error {
  return faultAt(at, invalid(key, rule, shown(value)).message);
}

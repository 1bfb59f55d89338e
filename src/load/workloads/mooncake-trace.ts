import { createReadStream } from "node:fs";
import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { Code, invalid, messageOf, StatorError } from "../../common/stator-error.js";
import { type Chunks, textLines } from "./text-lines.js";
import { MAX_REQUESTS, MAX_TOKENS, requestCount, tokenCount } from "./workload.js";

/** One request of a trace in the format of Mooncake (kvcache-ai/Mooncake, FAST '25). */
export interface TraceRecord {
  timestampMs: number;
  inputLength: number;
  outputLength: number;
  /** One for each block of the prompt. The last block may be short. */
  hashIds: number[];
}

export interface Trace {
  /** The tokens that one hash id stands for. */
  blockSize: number;
  /** In order of time. */
  records: TraceRecord[];
}

export const traceOptions = z.strictObject({
  blockSize: tokenCount.default(512),
  /** Reads only this many requests. */
  limit: requestCount.optional(),
});
export type TraceOptions = z.input<typeof traceOptions>;

const MAX_HASH_IDS = 2 ** 25;
const BLANK_OR_COMMENT = /^\s*(#|\/\/|$)/;

/** Databases export their integers in quotes. */
function maybeQuoted(schema: z.ZodNumber): z.ZodType<number> {
  const isNumeral = (value: unknown): boolean => typeof value === "string" && /^-?\d+(\.\d+)?$/.test(value);
  return z.preprocess((value) => (isNumeral(value) ? Number(value) : value), schema);
}

const traceLine = z.object({
  timestamp: maybeQuoted(z.number().min(0)),
  input_length: maybeQuoted(tokenCount),
  output_length: maybeQuoted(z.int().min(0).max(MAX_TOKENS)),
  hash_ids: z.array(maybeQuoted(z.int())),
});

export async function readMooncakeTrace(path: string, options: TraceOptions = {}): Promise<Trace> {
  // Opened on the first read, so that bad options leave no file open.
  const chunks = { [Symbol.asyncIterator]: () => createReadStream(path)[Symbol.asyncIterator]() };
  try {
    return await parseMooncakeTrace(chunks, path, options);
  } catch (cause) {
    if (cause instanceof StatorError) throw cause;
    throw new StatorError(Code.NotFound, `cannot read the trace ${path}: ${messageOf(cause)}`, { cause });
  }
}

/** `name` stands for the trace in errors. */
export async function parseMooncakeTrace(chunks: Chunks, name: string, options: TraceOptions = {}): Promise<Trace> {
  const { blockSize, limit } = parseWith(traceOptions, options, "the trace's options");
  const records: TraceRecord[] = [];
  let hashIds = 0;
  for await (const { number, line } of textLines(chunks, name)) {
    if (BLANK_OR_COMMENT.test(line)) continue;
    try {
      // Trimming also drops the byte order mark that joining two files leaves in the middle.
      const record = parseRecord(line.trim(), blockSize);
      records.push(record);
      hashIds += record.hashIds.length;
      if (records.length > MAX_REQUESTS) throw tooMany("requests", MAX_REQUESTS, records.length);
      if (hashIds > MAX_HASH_IDS) throw tooMany("hash ids", MAX_HASH_IDS, hashIds);
    } catch (cause) {
      throw new StatorError(Code.InvalidArgument, `${name} line ${number}: ${messageOf(cause)}`, { cause });
    }
    if (records.length === limit) break;
  }
  if (records.length === 0) throw invalid(name, "must have at least 1 request", 0);
  return { blockSize, records: records.sort((a, b) => a.timestampMs - b.timestampMs) };
}

function parseRecord(line: string, blockSize: number): TraceRecord {
  if (line.startsWith("[")) throw invalid("a trace", "must have one object on each line, not an array", line);
  let value: unknown;
  try {
    value = JSON.parse(line);
  } catch (cause) {
    throw invalid("the line", `must be one JSON object (${messageOf(cause)})`, line);
  }
  const { timestamp, input_length, output_length, hash_ids } = parseWith(traceLine, value, "the line");
  const blocks = Math.ceil(input_length / blockSize);
  if (hash_ids.length !== blocks) {
    const rule = `must have ${blocks} items for an input_length of ${input_length} in blocks of ${blockSize}`;
    throw invalid("hash_ids", rule, hash_ids.length);
  }
  return { timestampMs: timestamp, inputLength: input_length, outputLength: output_length, hashIds: hash_ids };
}

function tooMany(what: string, most: number, count: number): StatorError {
  return invalid("the trace", `must have at most ${most} ${what} (set a request limit)`, count);
}

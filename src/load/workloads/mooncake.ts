import { z } from "zod";
import { invalid } from "../../common/stator-error.js";
import type { Trace, TraceRecord } from "./mooncake-trace.js";
import { type Passage, parseSettings, promptOptions, requestOf, tokensOf } from "./prompts.js";
import { type Session, tokenCount, type Workload } from "./workload.js";

export const mooncakeOptions = promptOptions.extend({
  /** Divides the timestamps. */
  speedup: z.number().min(0.001).default(1),
  /** Divides the lengths of prompts and blocks, which keeps the pattern of sharing and fits a smaller context. */
  shrink: tokenCount.default(1),
  maxOutputLength: tokenCount.optional(),
});
export type MooncakeOptions = z.input<typeof mooncakeOptions>;
type Settings = z.output<typeof mooncakeOptions>;

/** Replays a trace. Equal hash ids become equal tokens. */
export function mooncakeWorkload({ records, blockSize }: Trace, options: MooncakeOptions = {}): Workload {
  const settings = settingsOf(options, blockSize);
  const { speedup, shrink, maxOutputLength = Number.POSITIVE_INFINITY } = settings;
  const sessions = records.map(
    (record): Session => ({
      startMs: (record.timestampMs - records[0]!.timestampMs) / speedup,
      length: 1,
      *requests() {
        // No server takes a request for no tokens.
        const maxTokens = Math.min(Math.max(record.outputLength, 1), maxOutputLength);
        yield requestOf(blocksOf(record, blockSize, shrink), maxTokens, settings);
      },
    }),
  );
  return { name: "mooncake", settings: { requests: records.length, blockSize, ...settings }, sessions };
}

/** Gives the token ids that the workload with these options sends for a record. */
export function mooncakeTokenizer(
  { blockSize }: Pick<Trace, "blockSize">,
  options: MooncakeOptions = {},
): (record: TraceRecord) => number[] {
  const settings = settingsOf(options, blockSize);
  return (record) => tokensOf(blocksOf(record, blockSize, settings.shrink), settings);
}

function settingsOf(options: MooncakeOptions, blockSize: number): Settings {
  const settings = parseSettings(mooncakeOptions, options);
  if (blockSize % settings.shrink !== 0) {
    throw invalid("shrink", `must divide the trace's block size of ${blockSize}`, settings.shrink);
  }
  return settings;
}

function blocksOf({ hashIds, inputLength }: TraceRecord, blockSize: number, shrink: number): Passage[] {
  return hashIds.map((id, index) => ({
    key: `block ${id}`,
    length: Math.ceil(Math.min(blockSize, inputLength - index * blockSize) / shrink),
  }));
}

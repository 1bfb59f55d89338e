import { invalid } from "../../../common/stator-error.js";
import { type DecoderSpec, hasExperts } from "../../../model/decoder-spec.js";
import type { CacheShape, Chunk, ModelRunner } from "../../model-runner.js";
import { mix32 } from "../../sampling/sampler.js";

/** Long enough for the kernels that only prompts use. */
const LEAST_PROMPT = 64;
/** What the sequences grow to beyond their common prompt. */
const GROWTH = 8;
const SEQUENCES = 3;
/** f16 and the CPU's 8-bit products stay well below this, and attention that reads wrong tokens goes well above. */
const TOLERANCE = 0.2;
/** Where two experts nearly tie, rounding chooses, and that token's values differ. A fault shows on every text. */
const TEXTS_FOR_EXPERTS = 4;
export const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };

/** What a runner computed. Each key names its values in error messages, such as "logits after a prompt". */
export type Trace = Map<string, Float32Array>;

export class NotFinite extends Error {}
class Differs extends Error {}

/** How many blocks the self-test needs. Throws if the cache or the model has no room for it. */
export function selfTestBlocks({ blockSize, blockCount, pageBlocks = 1 }: CacheShape, contextLength: number): number {
  const length = promptLength(blockSize) + GROWTH;
  if (length > contextLength) {
    throw invalid("--block-size", `must leave a GPU's self-test room in a context of ${contextLength}`, blockSize);
  }
  const needed = SEQUENCES * Math.ceil(length / blockSize / pageBlocks) * pageBlocks;
  if (blockCount < needed) {
    throw invalid("--kv-cache-tokens", `must be at least ${needed * blockSize} on a GPU`, blockCount * blockSize);
  }
  return needed;
}

/**
 * Has an idle runner do a little of everything: a prompt, its blocks copied out and back in, prefixes reused, rows of
 * different lengths decoded together, and a greedy pick. It uses the last slots, to notice a truncated pool.
 */
export async function traceRunner(
  runner: ModelRunner,
  { sampledVocabSize, text = 0 }: { sampledVocabSize: number; text?: number },
): Promise<Trace> {
  const { blockSize, blockCount, pageBlocks = 1 } = runner.cache;
  const trace: Trace = new Map();
  const prompt = promptLength(blockSize);
  const width = Math.ceil((prompt + GROWTH) / blockSize);
  const slotsOf = (sequence: number): number[] =>
    Array.from({ length: width }, (_, block) => {
      const pagesFromEnd = 1 + Math.floor(block / pageBlocks) * SEQUENCES + sequence;
      return blockCount - pagesFromEnd * pageBlocks + (block % pageBlocks);
    });
  const chunk = (sequence: number, position: number, length: number, name: string): Chunk => ({
    sequence,
    position,
    tokens: Array.from(
      { length },
      (_, index) => (mix32(text * 2 ** 16 + position + index + 1) >>> 0) % sampledVocabSize,
    ),
    slots: slotsOf(sequence),
    sampling: GREEDY,
    steering: {
      scoresPrompt: false,
      scorePrompt() {},
      pick(logits) {
        trace.set(`logits ${name}`, centred(logits));
        return 0;
      },
    },
  });

  await runner.step([chunk(0, 0, prompt, "after a prompt")]);
  const copier = runner.blocks;
  const blocks = await copier.read(slotsOf(0).slice(0, prompt / blockSize));
  trace.set("keys and values", new Float32Array(blocks.at(-1)!.buffer));
  for (const sequence of [1, 2]) {
    await copier.write(blocks.map((bytes, block) => ({ slot: slotsOf(sequence)[block]!, bytes })));
  }
  await runner.step([chunk(1, prompt, 5, "after a copied prefix"), chunk(2, prompt, 5, "after a second copy")]);
  const [, , pick] = await runner.step([
    chunk(0, prompt, 1, "in a batch's short row"),
    chunk(1, prompt + 5, 1, "in a batch's long row"),
    { ...chunk(2, prompt + 5, 1, "unused"), steering: undefined },
  ]);
  await runner.step([chunk(0, prompt + 1, 1, "in a lone row")]);
  for (let sequence = 0; sequence < SEQUENCES; sequence++) runner.release(sequence);
  await runner.step([
    chunk(0, 0, prompt + 2, "after the lone row as a prompt"),
    chunk(1, 0, prompt + 6, "after the long row as a prompt"),
  ]);
  for (const sequence of [0, 1]) runner.release(sequence);

  if (pick instanceof Error) throw pick;
  // The greedy row had the same tokens as the long one, whose logits are known.
  const logits = trace.get("logits in a batch's long row")!;
  const peak = logits.reduce((most, logit) => Math.max(most, logit));
  if (logits[pick as number]! < 0.98 * peak) throw new Error(`its greedy pick, ${pick}, is not the likeliest token`);
  return trace;
}

/** Traces each text that the model may be tested on, and closes the runner. */
export async function traceReference(
  runner: ModelRunner,
  spec: DecoderSpec,
  sampledVocabSize: number,
): Promise<Trace[]> {
  const traces: Trace[] = [];
  try {
    for (let text = 0; text < (hasExperts(spec) ? TEXTS_FOR_EXPERTS : 1); text++) {
      traces.push(await traceRunner(runner, { sampledVocabSize, text }));
    }
    return traces;
  } finally {
    await runner.close();
  }
}

/** Throws what `compare` does, unless the runner passes it on one of the reference's texts. */
export async function passSelfTest(
  runner: ModelRunner,
  expected: readonly Trace[],
  sampledVocabSize: number,
  compare: (actual: Trace, expected: Trace) => void,
): Promise<void> {
  for (const [text, trace] of expected.entries()) {
    try {
      return void compare(await traceRunner(runner, { sampledVocabSize, text }), trace);
    } catch (error) {
      if (!(error instanceof Differs) || text === expected.length - 1) throw error;
    }
  }
}

/** Gives the largest error, relative to the size of the values. Throws if that is too large. */
export function compareTraces(actual: Trace, expected: Trace): number {
  let largest = 0;
  for (const [name, values] of expected) {
    largest = Math.max(largest, compare(name, actual.get(name)!, values, "the CPU's"));
  }
  return largest;
}

/**
 * For a CPU that has computed only the model's first layers: their keys and values must agree. Past them, the runner
 * must agree with itself, between a prompt and a decoded token, and between a prefix that it computed and its copy.
 */
export function compareFirstLayers(actual: Trace, expected: Trace): number {
  const of = (name: string): Float32Array => actual.get(name)!;
  const alike = (name: string, other: string): number =>
    compare(`logits ${name}`, of(`logits ${name}`), of(`logits ${other}`), `those ${other}`);
  return Math.max(
    compare("keys and values", of("keys and values"), expected.get("keys and values")!, "the CPU's"),
    alike("in a lone row", "after the lone row as a prompt"),
    alike("in a batch's long row", "after the long row as a prompt"),
  );
}

function compare(name: string, actual: Float32Array, expected: Float32Array, source: string): number {
  const error = relativeError(actual, expected);
  if (!Number.isFinite(error)) throw new NotFinite(`its ${name} are not finite, as when a model overflows f16`);
  if (error <= TOLERANCE) return error;
  throw new Differs(`its ${name} differ from ${source} by ${Math.round(100 * error)}%, over ${100 * TOLERANCE}%`);
}

export function relativeError(actual: Float32Array, expected: Float32Array): number {
  let [error, size] = [0, Number.MIN_VALUE];
  for (let index = 0; index < expected.length; index++) {
    error += (actual[index]! - expected[index]!) ** 2;
    size += expected[index]! ** 2;
  }
  return Math.sqrt(error / size);
}

/** A shift of every logit changes no probability, and a large one would hide errors. */
export function centred(logits: Float32Array): Float32Array {
  const mean = logits.reduce((sum, logit) => sum + logit, 0) / logits.length;
  return logits.map((logit) => logit - mean);
}

function promptLength(blockSize: number): number {
  return Math.ceil(LEAST_PROMPT / blockSize) * blockSize;
}

import { invalid } from "../../../common/stator-error.js";
import { type AnyRunner, blockCopierOf, type CacheShape, type Chunk } from "../../model-runner.js";
import { mix32 } from "../../sampling/sampler.js";

/** Long enough for the kernels that only prompts use. */
const LEAST_PROMPT = 64;
/** What the sequences grow to beyond their common prompt. */
const GROWTH = 8;
const SEQUENCES = 3;
/** f16 and the CPU's 8-bit products stay well below this, and attention that reads wrong tokens goes well above. */
const TOLERANCE = 0.2;
const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };

/** What a runner computed. Each key names its values in error messages, such as "logits after a prompt". */
export type Trace = Map<string, Float32Array>;

/** How many blocks the self-test needs. Throws if the cache or the model has no room for it. */
export function selfTestBlocks({ blockSize, blockCount }: CacheShape, contextLength: number): number {
  const length = promptLength(blockSize) + GROWTH;
  if (length > contextLength) {
    throw invalid("--block-size", `must leave a GPU's self-test room in a context of ${contextLength}`, blockSize);
  }
  const needed = SEQUENCES * Math.ceil(length / blockSize);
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
  runner: AnyRunner,
  { sampledVocabSize }: { sampledVocabSize: number },
): Promise<Trace> {
  const { blockSize, blockCount } = runner.cache;
  const trace: Trace = new Map();
  const prompt = promptLength(blockSize);
  const width = Math.ceil((prompt + GROWTH) / blockSize);
  const slotsOf = (sequence: number): number[] =>
    Array.from({ length: width }, (_, block) => blockCount - 1 - block * SEQUENCES - sequence);
  const chunk = (sequence: number, position: number, length: number, name: string): Chunk => ({
    sequence,
    position,
    tokens: Array.from({ length }, (_, index) => (mix32(position + index + 1) >>> 0) % sampledVocabSize),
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
  const copier = blockCopierOf(runner);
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

  if (pick instanceof Error) throw pick;
  // The greedy row had the same tokens as the long one, whose logits are known.
  const logits = trace.get("logits in a batch's long row")!;
  const peak = logits.reduce((most, logit) => Math.max(most, logit));
  if (logits[pick!]! < 0.98 * peak) throw new Error(`its greedy pick, ${pick}, is not the likeliest token`);
  return trace;
}

/** Gives the largest error, relative to the size of the values. Throws if that is too large. */
export function compareTraces(actual: Trace, expected: Trace): number {
  let largest = 0;
  for (const [name, values] of expected) {
    const error = relativeError(actual.get(name)!, values);
    if (Number.isNaN(error) || error === Infinity)
      throw new Error(`its ${name} are not finite, as when a model overflows f16`);
    if (error > TOLERANCE) {
      throw new Error(`its ${name} differ from the CPU's by ${Math.round(100 * error)}%, over ${100 * TOLERANCE}%`);
    }
    largest = Math.max(largest, error);
  }
  return largest;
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

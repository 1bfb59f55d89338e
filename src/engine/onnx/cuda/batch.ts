// Decides what a pass gives the GPU: its bucket, its padding and its page table. It touches no GPU.
import type { SamplingSettings } from "../../../request/sampling-rules.js";
import { type Chunk, LAST_PICK } from "../../model-runner.js";
import { isGreedy, leastLogWeight, noiseKey } from "../../sampling/sampler.js";
import { type MediaRows, mediaRowsOf } from "../media-rows.js";
import { endOf, type WantedToken, wantedOf } from "../wanted-logits.js";

/** A pass that only decodes is padded to one of these counts of rows, and each has its captured graphs. */
export const ROW_BUCKETS: readonly number[] = [1, 4, 16, 32, 64, 128, 256];
export const MOST_ROWS = ROW_BUCKETS.at(-1)!;
export const PREFILL_CHUNK = 8192;
export const MOST_TOKENS = PREFILL_CHUNK + MOST_ROWS;
/** FlashAttention splits a row among the GPU's processors only when it is longer than this. */
const LEAST_CONTEXT_BUCKET = 512;
/** The size of `struct Sampling` in kernels.cu. */
export const SAMPLING_WORDS = 6;

/** Where each input starts in the slab, an array of int32 that is copied to the GPU whole. */
export const SLAB = offsetsOf({
  starts: MOST_ROWS + 1,
  positions: MOST_ROWS,
  wanted: MOST_ROWS,
  sampling: MOST_ROWS * SAMPLING_WORDS,
  tokens: MOST_TOKENS,
  tokenPositions: MOST_TOKENS,
  isMedia: MOST_TOKENS,
  /** Last, since its length varies. An entry past a row's end is stale, but always names a page. */
  pages: 0,
});

export interface BatchShape {
  blockSize: number;
  pageBlocks: number;
  /** The pages in a row of the table. */
  width: number;
  /** A page outside the scheduler's pool, where rows of padding write. */
  sparePage: number;
  hiddenSize: number;
  sampledVocabSize: number;
}

/** A pass, as the GPU takes it. The counts include padding. */
export interface Batch {
  rows: number;
  tokens: number;
  logitRows: number;
  /** The tokens that the first rows of logits are for. */
  wanted: WantedToken[];
  /** The most new tokens in a row, and then the most and the least that the longest row may hold. */
  bounds: [number, number, number];
  /** Batches with the same id have the same counts and bounds, so one captured graph serves them. */
  graphId: number | undefined;
  /** Whether any token stands for one of the previous pass's picks. */
  feedsPicks: boolean;
  media: MediaRows[];
}

export function slabLength({ width }: BatchShape, rows = MOST_ROWS): number {
  return SLAB.pages + rows * width;
}

/** The tokens in a page. FlashAttention reads a tile from one page, and its tiles are longer for smaller heads. */
export function pageSizeFor(headSize: number, blockSize: number): number {
  return Math.max(blockSize, headSize <= 64 ? 256 : headSize <= 128 ? 128 : 64);
}

/** Fills `slab`. `lastPick` gives what a sequence's `LAST_PICK` becomes: a token, or -1 less its row in the last pass. */
export function packBatch(
  pass: readonly Chunk[],
  shape: BatchShape,
  slab: Int32Array,
  lastPick: (sequence: number) => number,
): Batch {
  const { pageBlocks, width } = shape;
  const widest = Math.max(...pass.map(({ tokens }) => tokens.length));
  const longest = Math.max(...pass.map(endOf));
  const rows = widest === 1 ? ROW_BUCKETS.find((bucket) => bucket >= pass.length)! : pass.length;
  let count = 0;
  let feedsPicks = false;
  for (let row = 0; row < rows; row++) {
    const { sequence, position, tokens, slots } = pass[row] ?? paddingOf(shape);
    slab[SLAB.starts + row] = count;
    slab[SLAB.positions + row] = position;
    slab.set(tokens, SLAB.tokens + count);
    if (tokens[0] === LAST_PICK) slab[SLAB.tokens + count] = lastPick(sequence);
    feedsPicks ||= slab[SLAB.tokens + count]! < 0;
    for (let index = 0; index < tokens.length; index++) slab[SLAB.tokenPositions + count++] = position + index;
    const pages = Math.ceil((position + tokens.length) / shape.blockSize / pageBlocks);
    if (pages > width) throw new RangeError(`a sequence may hold ${width} pages here, got ${pages}`);
    for (let page = 0; page < pages; page++)
      slab[SLAB.pages + row * width + page] = slots[page * pageBlocks]! / pageBlocks;
  }
  slab[SLAB.starts + rows] = count;

  const media = mediaRowsOf(pass, shape.hiddenSize);
  slab.fill(0, SLAB.isMedia, SLAB.isMedia + count);
  for (const { index, embeddings } of media) {
    slab.fill(1, SLAB.isMedia + index, SLAB.isMedia + index + embeddings.length / shape.hiddenSize);
  }
  const wanted = wantedOf(pass);
  // The graph takes no empty input.
  const logitRows = widest === 1 ? rows : Math.max(wanted.length, 1);
  writeWanted(slab, wanted, logitRows, shape.sampledVocabSize);
  const bucket = widest === 1 ? bucketOf(rows, longest, width * pageBlocks * shape.blockSize) : undefined;
  const { bounds = [widest, longest, longest], graphId } = bucket ?? {};
  return { rows, tokens: count, logitRows, wanted, bounds, graphId, feedsPicks, media };
}

function paddingOf({ sparePage, pageBlocks }: BatchShape): Omit<Chunk, "sampling"> {
  return { sequence: -1, position: 0, tokens: [0], slots: [sparePage * pageBlocks] };
}

/** A captured graph keeps the bounds that it was captured with, so there is one for each doubling of the context. */
function bucketOf(rows: number, longest: number, capacity: number): Pick<Batch, "bounds" | "graphId"> {
  const doublings = Math.max(0, Math.ceil(Math.log2(longest / LEAST_CONTEXT_BUCKET)));
  const most = LEAST_CONTEXT_BUCKET * 2 ** doublings;
  return {
    bounds: [1, Math.min(most, capacity), doublings === 0 ? 1 : most / 2 + 1],
    graphId: 1 + doublings * ROW_BUCKETS.length + ROW_BUCKETS.indexOf(rows),
  };
}

function writeWanted(slab: Int32Array, wanted: readonly WantedToken[], rows: number, vocabSize: number): void {
  const floats = new Float32Array(slab.buffer, slab.byteOffset, slab.length);
  slab.fill(0, SLAB.wanted, SLAB.wanted + rows);
  // All zeros are a greedy pick.
  slab.fill(0, SLAB.sampling, SLAB.sampling + rows * SAMPLING_WORDS);
  for (const [row, { chunk, index, position }] of wanted.entries()) {
    slab[SLAB.wanted + row] = index;
    if (chunk.steering || isGreedy(chunk.sampling!)) continue;
    const { temperature, topK, topP, minP, seed }: SamplingSettings = chunk.sampling!;
    const { low, high } = noiseKey(seed, position);
    const at = SLAB.sampling + row * SAMPLING_WORDS;
    floats.set([temperature, topP, leastLogWeight(minP)], at);
    slab.set([topK < vocabSize ? topK : 0, low, high], at + 3);
  }
}

/** Each part starts on a multiple of 256 bytes, as the GPU's kernels expect of a tensor. */
function offsetsOf<Name extends string>(lengths: Record<Name, number>): Record<Name, number> {
  const offsets = { ...lengths };
  let end = 0;
  for (const name of Object.keys(lengths) as Name[]) {
    offsets[name] = end;
    end += Math.ceil(lengths[name] / 64) * 64;
  }
  return offsets;
}

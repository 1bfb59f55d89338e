import type { Tensor } from "onnxruntime-node";
import { invalid } from "../../../common/stator-error.js";
import type { CacheShape, Chunk, ModelRunner, NextToken } from "../../model-runner.js";
import { isGreedy } from "../../sampling/sampler.js";
import type { OnnxRunnerOptions } from "../cpu/onnx-runner.js";
import { mediaRowsOf, packMediaRows } from "../media-rows.js";
import { loadRuntime, type Runtime } from "../runtime.js";
import { endOf, type Picks, tryPick, useLogits, type WantedToken, wantedOf } from "../wanted-logits.js";
import { GpuPool } from "./gpu-pool.js";
import { greedyPick } from "./greedy-picks.js";
import { PagedPort } from "./paged-ports.js";
import { PagedSessions, type SessionSetup } from "./paged-sessions.js";
import { planPasses } from "./passes.js";

const SMALLEST_BLOCK = 16;

export type PagedRunnerOptions = OnnxRunnerOptions & SessionSetup;

/**
 * Runs a converted model through WebGPU. Attention works on the pool's own blocks, so a sequence needs no memory of
 * its own, and a reused prefix is never copied.
 */
export class PagedRunner implements ModelRunner {
  readonly cache: CacheShape;

  private constructor(
    private readonly runtime: Runtime,
    private readonly sessions: PagedSessions,
    readonly blocks: GpuPool,
    private readonly options: PagedRunnerOptions,
  ) {
    this.cache = options.cache;
  }

  static async create(options: PagedRunnerOptions): Promise<PagedRunner> {
    const { model, cache } = options;
    const pool = new GpuPool(model.architecture, cache);
    const sessions = new PagedSessions(options);
    try {
      await pool.allocate();
      await sessions.open();
      return new PagedRunner(await loadRuntime(), sessions, pool, options);
    } catch (error) {
      await sessions.close();
      await pool.close();
      throw error;
    }
  }

  fits(sequences: number): boolean {
    return sequences <= this.options.maxSequences;
  }

  async step(chunks: readonly Chunk[]): Promise<NextToken[]> {
    const picks: Picks = new Map();
    for (const pass of planPasses(chunks)) await this.#run(pass, picks);
    return chunks.map(({ sequence }) => picks.get(sequence));
  }

  release(): void {}

  async close(): Promise<void> {
    await this.sessions.close();
    await this.blocks.close();
  }

  async #run(pass: readonly Chunk[], picks: Picks): Promise<void> {
    const size = this.options.sampledVocabSize;
    const wanted = wantedOf(pass);
    const fetched = wanted.flatMap((token, row) => (isPickedOnGpu(token) ? [] : [row]));
    const inputs = {
      ...this.blocks.planes,
      ...this.#rowInputs(pass),
      ...this.#tokenInputs(pass),
      [PagedPort.wanted]: this.#integers(wanted.length > 0 ? wanted.map(({ index }) => index) : [0]),
      [PagedPort.fetched]: this.#integers(fetched.length > 0 ? fetched : [0]),
    };
    const session = this.sessions.bestFor(pass.reduce((sum, { tokens }) => sum + tokens.length, 0));
    // Reading an output waits for the GPU. Every pass reads its peaks, so that queued work cannot pile up.
    const outputs = await session.run(inputs, [PagedPort.peaks, ...(fetched.length > 0 ? [PagedPort.logits] : [])]);
    const peaks = outputs[PagedPort.peaks]!.data as Float32Array;
    const logits = outputs[PagedPort.logits]?.data as Float32Array;
    let start = 0;
    for (const [row, token] of wanted.entries()) {
      if (isPickedOnGpu(token)) {
        picks.set(
          token.chunk.sequence,
          tryPick(() => greedyPick(peaks, row, size)),
        );
      } else {
        useLogits(token, logits.subarray(start, start + size), picks);
        start += size;
      }
    }
  }

  #rowInputs(pass: readonly Chunk[]): Record<string, Tensor> {
    const longest = Math.max(...pass.map(endOf));
    const width = Math.ceil(longest / this.cache.blockSize);
    const table = new Int32Array(pass.length * width);
    const starts = [0];
    for (const [row, { slots, tokens }] of pass.entries()) {
      table.set(slots.slice(0, width), row * width);
      starts.push(starts[row]! + tokens.length);
    }
    return {
      [PagedPort.starts]: this.#integers(starts),
      [PagedPort.positions]: this.#integers(pass.map(({ position }) => position)),
      [PagedPort.slots]: new this.runtime.Tensor(table, [pass.length, width]),
      [PagedPort.bounds]: this.#integers([Math.max(...pass.map(({ tokens }) => tokens.length)), longest]),
    };
  }

  #tokenInputs(pass: readonly Chunk[]): Record<string, Tensor> {
    const { hiddenSize } = this.options.model.architecture;
    const tokens = pass.flatMap((chunk) => chunk.tokens);
    const { count, places, values } = packMediaRows(mediaRowsOf(pass, hiddenSize), hiddenSize);
    const sources = tokens.map((_, index) => index);
    for (let row = 0; row < count; row++) sources[Number(places[2 * row + 1])] = tokens.length + row;
    const media = count > 0 ? values : new Float32Array(hiddenSize);
    return {
      [PagedPort.tokens]: this.#integers(tokens),
      [PagedPort.sources]: this.#integers(sources),
      [PagedPort.mediaRows]: new this.runtime.Tensor(media, [media.length / hiddenSize, hiddenSize]),
    };
  }

  #integers(values: readonly number[]): Tensor {
    return new this.runtime.Tensor(Int32Array.from(values));
  }
}

function isPickedOnGpu({ chunk: { sampling, steering } }: WantedToken): boolean {
  return !steering && isGreedy(sampling!);
}

export function checkBlockSize(blockSize: number): void {
  if (blockSize >= SMALLEST_BLOCK && Number.isInteger(Math.log2(blockSize))) return;
  throw invalid("--block-size", `must be a power of two from ${SMALLEST_BLOCK} up on WebGPU`, blockSize);
}

import type { InferenceSession, Tensor } from "onnxruntime-node";
import type { Architecture } from "../../../model/decoder-spec.js";
import type { ConvertedModel } from "../convert/convert.js";
import { Port, pastPort, presentPort } from "../graph-ports.js";
import { type MediaRows, packMediaRows } from "../media-rows.js";
import { cannotRun, openSession, type Provider, type ThreadOptions } from "../open-session.js";
import { loadRuntime, type Runtime } from "../runtime.js";
import { chooseRunGraph, type RunGraph } from "./in-place.js";
import { KvArena, type KvRows } from "./kv-arena.js";

export interface SessionOptions extends ThreadOptions {
  warn: (message: string) => void;
  provider?: Provider;
}

/** One run of the graph: either one row with any number of new tokens, or several rows with one each. */
export interface ForwardPass {
  /** Holds each row's earlier tokens, and receives the new ones. */
  kv: KvRows;
  /** How many tokens each row holds already. */
  positions: readonly number[];
  /** Row by row. */
  tokens: readonly number[];
  /** The indices into `tokens` whose logits are wanted. */
  wanted: readonly number[];
  media?: readonly MediaRows[];
}

/** A converted model, loaded into ONNX Runtime. It keeps nothing between passes. */
export class DecoderSession {
  readonly #runtime: Runtime;
  readonly #session: InferenceSession;
  readonly #architecture: Architecture;
  #run!: RunGraph;
  #logits = new Float32Array(0);

  private constructor(runtime: Runtime, session: InferenceSession, architecture: Architecture) {
    this.#runtime = runtime;
    this.#session = session;
    this.#architecture = architecture;
  }

  static async open(model: ConvertedModel, { threads, spin, warn, provider }: SessionOptions): Promise<DecoderSession> {
    const runtime = await loadRuntime();
    const session = await openSession(model.graphPath, { threads, spin }, provider);
    try {
      const decoder = new DecoderSession(runtime, session, model.architecture);
      decoder.#run = await chooseRunGraph((run) => decoder.#probe(run), warn);
      return decoder;
    } catch (cause) {
      await session.release();
      throw cannotRun(model.graphPath, cause);
    }
  }

  /** Gives the logits of each wanted token. They are overwritten by the next pass. */
  forward(pass: ForwardPass): Promise<Float32Array[]> {
    return this.#forward(pass, this.#run);
  }

  close(): Promise<void> {
    return this.#session.release();
  }

  async #forward({ kv, positions, tokens, wanted, media = [] }: ForwardPass, run: RunGraph): Promise<Float32Array[]> {
    const { Tensor } = this.#runtime;
    const { hiddenSize, kvHeads, headSize, vocabSize, contextLength } = this.#architecture;
    const rows = positions.length;
    const newTokens = tokens.length / rows;
    const longest = Math.max(...positions) + newTokens;
    const limit = Math.min(contextLength, kv.capacity);
    if (longest > limit) throw new RangeError(`a sequence may hold ${limit} tokens here, got ${longest}`);
    if (this.#logits.length < wanted.length * vocabSize) this.#logits = new Float32Array(wanted.length * vocabSize);
    const logits = this.#logits.subarray(0, wanted.length * vocabSize);

    const lastPositions = Int32Array.from(positions, (position) => position + newTokens - 1);
    const replaced = packMediaRows(media, newTokens, hiddenSize);
    const inputs: Record<string, Tensor> = {
      [Port.tokens]: new Tensor(Int32Array.from(tokens), [rows, newTokens]),
      [Port.lastPositions]: new Tensor(lastPositions, [rows]),
      [Port.longest]: new Tensor(Int32Array.of(longest), []),
      [Port.wanted]: new Tensor(Int32Array.from(wanted), [wanted.length]),
      [Port.mediaPlaces]: new Tensor(replaced.places, [replaced.count, 2]),
      [Port.mediaRows]: new Tensor(replaced.values, [replaced.count, hiddenSize]),
    };
    const outputs: Record<string, Tensor> = { [Port.logits]: new Tensor(logits, [wanted.length, vocabSize]) };
    kv.planes.forEach((plane, index) => {
      const tensor = new Tensor(plane, [rows, kvHeads, kv.capacity, headSize]);
      inputs[pastPort(index)] = tensor;
      outputs[presentPort(index)] = tensor;
    });
    await run(this.#session, inputs, outputs);
    return wanted.map((_, index) => logits.subarray(index * vocabSize, (index + 1) * vocabSize));
  }

  /** Two tokens, the second of which reads what the first stored. */
  async #probe(run: RunGraph): Promise<Float32Array[]> {
    const arena = new KvArena(this.#architecture, 2);
    arena.arrange([{ sequence: 0, length: 2 }], []);
    const kv = arena.rows([0]);
    await this.#forward({ kv, positions: [0], tokens: [0], wanted: [] }, run);
    this.#logits.fill(Number.NaN);
    const [logits] = await this.#forward({ kv, positions: [1], tokens: [1], wanted: [0] }, run);
    return [logits!.slice(), ...kv.planes];
  }
}

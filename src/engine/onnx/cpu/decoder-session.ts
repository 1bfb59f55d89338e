import type { Architecture } from "../../../model/decoder-spec.js";
import { BoundSession, type Provider, type TensorView } from "../c-api/bound-session.js";
import { loadOrtApi } from "../c-api/ort-api.js";
import type { ConvertedModel } from "../convert/convert.js";
import { DataType } from "../convert/graph-builder.js";
import { Port, pastPort, presentPort } from "../graph-ports.js";
import { type MediaRows, packMediaRows } from "../media-rows.js";
import { cannotRun, cpuConfig, type ThreadOptions } from "../open-session.js";
import type { KvRows } from "./kv-arena.js";

export interface SessionOptions extends ThreadOptions {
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
  readonly #session: BoundSession;
  readonly #architecture: Architecture;
  #logits = new Float32Array(0);

  constructor({ graphPath, architecture }: ConvertedModel, { threads, spin, provider }: SessionOptions) {
    this.#architecture = architecture;
    // A platform that has no build is no fault of the model's.
    loadOrtApi();
    try {
      this.#session = new BoundSession(graphPath, { threads, config: cpuConfig(spin), provider });
    } catch (cause) {
      throw cannotRun(graphPath, cause);
    }
  }

  /** Gives the logits of each wanted token. They are overwritten by the next pass. */
  forward({ kv, positions, tokens, wanted, media = [] }: ForwardPass): Float32Array[] {
    const session = this.#session;
    const { hiddenSize, kvHeads, headSize, vocabSize, contextLength } = this.#architecture;
    const rows = positions.length;
    const newTokens = tokens.length / rows;
    const longest = Math.max(...positions) + newTokens;
    const limit = Math.min(contextLength, kv.capacity);
    if (longest > limit) throw new RangeError(`a sequence may hold ${limit} tokens here, got ${longest}`);
    if (this.#logits.length < wanted.length * vocabSize) this.#logits = new Float32Array(wanted.length * vocabSize);
    const logits = this.#logits.subarray(0, wanted.length * vocabSize);

    const lastPositions = positions.map((position) => position + newTokens - 1);
    const { count, places, values } = packMediaRows(media, newTokens, hiddenSize);
    session.bindInput(Port.tokens, integers(tokens, [rows, newTokens]));
    session.bindInput(Port.lastPositions, integers(lastPositions, [rows]));
    session.bindInput(Port.longest, integers([longest], []));
    session.bindInput(Port.wanted, integers(wanted, [wanted.length]));
    session.bindInput(Port.mediaPlaces, { type: DataType.INT64, dims: [count, 2], data: places });
    session.bindInput(Port.mediaRows, floats(values, [count, hiddenSize]));
    session.bindOutput(Port.logits, floats(logits, [wanted.length, vocabSize]));
    for (const [index, plane] of kv.planes.entries()) {
      // With past and present in one place, attention adds the new tokens and copies nothing.
      const tensor = floats(plane, [rows, kvHeads, kv.capacity, headSize]);
      session.bindInput(pastPort(index), tensor);
      session.bindOutput(presentPort(index), tensor);
    }
    session.run();
    return wanted.map((_, index) => logits.subarray(index * vocabSize, (index + 1) * vocabSize));
  }

  close(): void {
    this.#session.close();
  }
}

function integers(values: readonly number[], dims: number[]): TensorView {
  return { type: DataType.INT32, dims, data: Int32Array.from(values) };
}

function floats(data: Float32Array, dims: number[]): TensorView {
  return { type: DataType.FLOAT, dims, data };
}

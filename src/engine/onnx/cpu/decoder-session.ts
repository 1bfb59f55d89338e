import { dirname } from "node:path";
import type { Architecture } from "../../../model/decoder-spec.js";
import type { AdapterWeights } from "../../engine.js";
import { BoundSession, type Provider, type SessionSetup } from "../c-api/bound-session.js";
import { loadOrtApi } from "../c-api/ort-api.js";
import type { TensorView } from "../c-api/tensor-values.js";
import { buildPackedGraph, type ConvertedModel } from "../convert/convert.js";
import { DataType } from "../convert/graph-builder.js";
import { Port } from "../graph-ports.js";
import { type MediaRows, packMediaRows } from "../media-rows.js";
import { cannotRun, cpuConfig, type ThreadOptions } from "../open-session.js";
import { attentionOps } from "./packed-attention.js";
import { PackedLora } from "./packed-lora.js";
import type { Span } from "./packed-pass.js";
import { recurrenceOps } from "./packed-recurrence.js";
import type { SequenceKv } from "./sequence-kv.js";

export interface SessionOptions extends ThreadOptions, Pick<SessionSetup, "saveAs" | "profileTo"> {
  provider?: Provider;
  /** The graph as an earlier session saved it. */
  savedGraph?: string | undefined;
}

/** Tokens that go on from the end of a sequence. */
export interface Row {
  kv: SequenceKv;
  tokens: readonly number[];
  /** See `Chunk`. */
  isStepwise?: boolean | undefined;
  adapter?: AdapterWeights | undefined;
}

/** One run of the graph. */
export interface ForwardPass {
  rows: readonly Row[];
  /** The tokens whose logits are wanted, counted across the rows. */
  wanted: readonly number[];
  media?: readonly MediaRows[];
}

/** It keeps nothing between passes. */
export interface Decoder {
  /** Extends each row's sequence, and gives the logits of each wanted token. They are overwritten by the next pass. */
  forward(pass: ForwardPass): Float32Array[];
  close(): void;
}

/** A converted model, loaded into ONNX Runtime. */
export class DecoderSession implements Decoder {
  readonly #session: BoundSession;
  readonly #architecture: Architecture;
  readonly #lora: PackedLora | undefined;
  #logits = new Float32Array(0);
  #spans: Span[] = [];

  constructor(model: ConvertedModel, { spin, savedGraph, ...setup }: SessionOptions) {
    this.#architecture = model.architecture;
    // A platform that has no build is no fault of the model's.
    loadOrtApi();
    const graphPath = savedGraph ?? model.graphPath;
    const config = {
      ...cpuConfig(spin),
      // Between passes, the cores are for other sessions and for sending tokens.
      "session.force_spinning_stop": "1",
      "session.model_external_initializers_file_folder_path": dirname(graphPath),
    };
    const customOps = [attentionOps, recurrenceOps].flatMap((opsOf) => opsOf(model.spec, () => this.#spans));
    this.#lora = model.takesAdapters ? new PackedLora(model.spec) : undefined;
    if (this.#lora) customOps.push(this.#lora.op);
    try {
      this.#session = new BoundSession(savedGraph ?? buildPackedGraph(model), { ...setup, config, customOps });
    } catch (cause) {
      throw cannotRun(graphPath, cause);
    }
  }

  forward({ rows, wanted, media = [] }: ForwardPass): Float32Array[] {
    const session = this.#session;
    const { hiddenSize, vocabSize, contextLength } = this.#architecture;
    for (const { kv, tokens, adapter } of rows) {
      if (adapter && !this.#lora) throw new Error("this graph was not built for adapters");
      const end = kv.length + tokens.length;
      if (end > contextLength) throw new RangeError(`a sequence may hold ${contextLength} tokens here, got ${end}`);
      kv.reserve(end);
    }
    if (this.#logits.length < wanted.length * vocabSize) this.#logits = new Float32Array(wanted.length * vocabSize);
    const logits = this.#logits.subarray(0, wanted.length * vocabSize);

    const tokens = rows.flatMap((row) => row.tokens);
    const { count, places, values } = packMediaRows(media, hiddenSize);
    session.bindInput(Port.tokens, integers(tokens, [1, tokens.length]));
    const positions = rows.flatMap((row) => row.tokens.map((_, index) => row.kv.length + index));
    session.bindInput(Port.positions, integers(positions, [1, tokens.length]));
    session.bindInput(Port.wanted, integers(wanted, [wanted.length]));
    session.bindInput(Port.mediaPlaces, { type: DataType.INT64, dims: [count, 2], data: places });
    session.bindInput(Port.mediaRows, floats(values, [count, hiddenSize]));
    session.bindOutput(Port.logits, floats(logits, [wanted.length, vocabSize]));
    this.#spans = spansOf(rows);
    this.#lora?.beginPass(
      rows.flatMap(({ tokens, adapter }) => tokens.map(() => adapter)),
      wanted,
    );
    session.run();
    for (const row of rows) row.kv.length += row.tokens.length;
    return wanted.map((_, index) => logits.subarray(index * vocabSize, (index + 1) * vocabSize));
  }

  close(): void {
    this.#session.close();
  }
}

/** Attention is the one operator that rounds a token in a chunk differently from a token alone. */
function spansOf(rows: readonly Row[]): Span[] {
  const spans: Span[] = [];
  let first = 0;
  for (const { kv, tokens, isStepwise } of rows) {
    const length = isStepwise ? 1 : tokens.length;
    for (let done = 0; done < tokens.length; done += length) {
      spans.push({ kv, first: first + done, position: kv.length + done, length });
    }
    first += tokens.length;
  }
  return spans;
}

function integers(values: readonly number[], dims: number[]): TensorView {
  return { type: DataType.INT32, dims, data: Int32Array.from(values) };
}

function floats(data: Float32Array, dims: number[]): TensorView {
  return { type: DataType.FLOAT, dims, data };
}

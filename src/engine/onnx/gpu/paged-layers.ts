import { Code, StatorError } from "../../../common/stator-error.js";
import type { AttentionSpec, DecoderSpec } from "../../../model/decoder-spec.js";
import { DecoderLayers, type DeviceGraph } from "../convert/decoder-layers.js";
import { type Attributes, DataType, tensorType } from "../convert/graph-builder.js";
import { rotaryTables } from "../convert/rotary.js";
import type { Device } from "../devices.js";
import { PagedPort, planePort } from "./paged-ports.js";

/** Every field of a spec that these layers honour. A model with any other is refused, until the field is added here. */
const SUPPORTED_FIELDS = new Set(
  Object.values({
    decoder: ["architecture", "embedding", "layers", "finalNorm", "head"],
    architecture: ["family", "multimodal", "contextLength", "normEpsilon", "rope", "tiedEmbeddings"],
    sizes: ["vocabSize", "hiddenSize", "intermediateSize", "heads", "kvHeads", "headSize"],
    rope: ["theta", "llama3", "factor", "lowFrequencyFactor", "highFrequencyFactor", "originalContextLength"],
    layer: ["attention", "mlp", "norm", "qkv", "qkNorms", "output", "gate", "up", "down"],
    weights: ["weight", "bias", "name", "shape"],
  }).flat(),
);

/** Throws, naming the field, if a GPU's graph would leave out any part of `spec`. */
export function checkPagedSupport(spec: DecoderSpec, device: Device): void {
  const check = (part: unknown, path: string[]): void => {
    if (typeof part !== "object" || part === null) return;
    for (const [field, value] of Object.entries(part)) {
      if (value !== undefined && !Array.isArray(part) && !SUPPORTED_FIELDS.has(field)) {
        const feature = `${[...path, field].join(".")} of this ${spec.architecture.family} model`;
        throw new StatorError(Code.Unimplemented, `--device ${device} does not support ${feature}: use --device cpu`);
      }
      check(value, [...path, field]);
    }
  };
  check(spec, []);
}

/** Layers whose attention reads and extends the block pool in place. */
export abstract class PagedLayers<Graph extends DeviceGraph> extends DecoderLayers<Graph> {
  protected readonly rotary = rotaryTables(this.spec.architecture).map((table) => this.graph.tensor(table));

  /** `projections` is one packed value, which the operator normalizes and rotates, or three that are ready. */
  protected pagedAttention(projections: string[], { heads, kvHeads, qkNorms }: AttentionSpec, index: number): string {
    const { starts, positions, slots, bounds } = PagedPort;
    const isPacked = projections.length === 1;
    const qkv = isPacked ? [...projections, "", ""] : projections;
    const cache = [planePort(2 * index), planePort(2 * index + 1), starts, positions, slots];
    const norms = isPacked && qkNorms ? qkNorms.map((norm) => this.graph.tensor(norm)) : ["", ""];
    const attributes: Attributes = { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads) };
    if (isPacked) attributes.do_rotary = 1n;
    if (isPacked && qkNorms) attributes.qk_norm_epsilon = this.spec.architecture.normEpsilon;
    const inputs = [...qkv, ...cache, ...(isPacked ? this.rotary : ["", ""]), "", "", ...norms, "", "", bounds];
    // With no outputs for the cache, the operator writes into its inputs.
    return this.graph.apply("com.microsoft:PagedAttention", inputs, attributes);
  }

  protected attend(input: string, attention: AttentionSpec, index: number): string {
    return this.pagedAttention([this.graph.linear(input, attention.qkv)], attention, index);
  }

  /** Declares the ports that every GPU's graph has. */
  protected declarePages(planeType: DataType, bounds: number): void {
    const { layers, kvHeads, headSize } = this.spec.architecture;
    const integers = (name: string, ...shape: (string | number)[]): void =>
      this.graph.input(name, tensorType(DataType.INT32, shape));
    integers(PagedPort.tokens, "tokens");
    integers(PagedPort.starts, "starts");
    integers(PagedPort.positions, "rows");
    integers(PagedPort.slots, "rows", "pages");
    integers(PagedPort.bounds, bounds);
    integers(PagedPort.wanted, "wanted");
    for (let plane = 0; plane < 2 * layers; plane++) {
      this.graph.input(planePort(plane), tensorType(planeType, ["pool_pages", "page_size", kvHeads, headSize]));
    }
  }
}

import type { AttentionSpec } from "../../../model/decoder-spec.js";
import { attentionAttributes, DecoderLayers, type DeviceGraph } from "../convert/decoder-layers.js";
import { DataType, tensorType } from "../convert/graph-builder.js";
import { PagedPort, planePort } from "./paged-ports.js";

/** Layers whose attention reads and extends the block pool in place. */
export abstract class PagedLayers<Graph extends DeviceGraph> extends DecoderLayers<Graph> {
  /** `projections` is one packed value, which the operator normalizes and rotates, or three that are ready. */
  protected pagedAttention(projections: string[], attention: AttentionSpec, index: number): string {
    const { starts, positions, slots, bounds } = PagedPort;
    const { qkNorms, sinks } = attention;
    const isPacked = projections.length === 1;
    const qkv = isPacked ? [...projections, "", ""] : projections;
    const cache = [planePort(2 * index), planePort(2 * index + 1), starts, positions, slots];
    const [cos = "", sin = ""] = isPacked ? this.rotaryOf(attention) : [];
    const norms = isPacked && qkNorms ? qkNorms.map((norm) => this.normScale(norm)) : ["", ""];
    const attributes = attentionAttributes(attention, isPacked);
    if (isPacked && qkNorms) attributes.qk_norm_epsilon = this.spec.architecture.normEpsilon;
    const inputs = [...qkv, ...cache, cos, sin, "", sinks ? this.graph.tensor(sinks) : "", ...norms, "", "", bounds];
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

import type { DecoderSpec, Linear } from "../../../model/decoder-spec.js";
import { PackedGraph } from "./packed-graph.js";
import { LORA_OP, qualified } from "./packed-ops.js";
import { type Precision, WeightedGraph } from "./weighted-graph.js";

/** Adds to each product what the tokens' adapters make of its input. Its weights lie as those of the plain graph do. */
export class AdaptedGraph extends WeightedGraph {
  /** For each product, the linears whose outputs are side by side in it. */
  readonly products: (readonly Linear[])[] = [];

  override linear(input: string, linears: readonly Linear[], precision?: Precision): string {
    const index = this.products.push(linears) - 1;
    const base = super.linear(input, linears, precision);
    return this.apply("Add", [base, this.apply(qualified(LORA_OP), [input, this.scalar(index)])]);
  }
}

/** The products that an adapter may change, by the index that the operator gets. */
export function productsOf(spec: DecoderSpec): (readonly Linear[])[] {
  const graph = new AdaptedGraph("f32");
  new PackedGraph(graph, spec).build();
  return graph.products;
}

export function widthsOf(linears: readonly Linear[]): { inputs: number; outputs: number } {
  const outputs = linears.reduce((sum, { weight }) => sum + weight.shape[0]!, 0);
  return { inputs: linears[0]!.weight.shape[1]!, outputs };
}

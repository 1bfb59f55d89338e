// Gives what adapters add to one of the graph's products: for each run of tokens with one adapter, two thin products.
import { koffi } from "../../../common/native.js";
import type { DecoderSpec } from "../../../model/decoder-spec.js";
import type { AdapterWeights } from "../../engine.js";
import type { CustomOp, NodeTensors } from "../c-api/custom-op.js";
import { productsOf, widthsOf } from "../convert/adapted-graph.js";
import { DataType } from "../convert/graph-builder.js";
import { LORA_OP } from "../convert/packed-ops.js";
import { floatsAt, rowsOfInput } from "./packed-pass.js";

const { FLOAT } = DataType;
const FLOAT_BYTES = Float32Array.BYTES_PER_ELEMENT;

/** Neighbouring tokens that have the same adapter. */
interface Run {
  adapter: AdapterWeights;
  address: bigint;
  first: number;
  length: number;
}

export class PackedLora {
  readonly op: CustomOp = {
    name: LORA_OP,
    inputs: [FLOAT, FLOAT],
    outputs: [FLOAT],
    calls: { domain: "", name: "MatMul", version: 13, types: { T: FLOAT }, attributes: {}, inputs: 2, outputs: 1 },
    compute: (node) => this.#compute(node),
  };
  readonly #widths: ReturnType<typeof widthsOf>[];
  /** By the count of an input's rows. After the last attention, only the tokens whose logits are wanted are left. */
  #runs = new Map<number, Run[]>();
  #narrow = { values: new Float32Array(0), address: 0n };

  constructor(spec: DecoderSpec) {
    this.#widths = productsOf(spec).map(widthsOf);
  }

  /** Takes each token's adapter. `wanted` is in order. */
  beginPass(adapters: readonly (AdapterWeights | undefined)[], wanted: readonly number[]): void {
    const lists = [wanted.map((index) => adapters[index]), adapters];
    this.#runs = new Map(lists.map((list) => [list.length, runsOf(list)]));
  }

  #compute(node: NodeTensors): void {
    const product: number = koffi().decode(node.inputs[1]!, "float");
    const { inputs, outputs } = this.#widths[product]!;
    const rows = rowsOfInput(node, 0, inputs);
    const runs = this.#runs.get(rows)!.filter(({ adapter }) => adapter.ranks[product]! > 0);
    // A lone zero is added to every value of the base's product.
    if (runs.length === 0) return void koffi().encode(node.allocateOutput(0, [1]), "float", 0);
    const output = node.allocateOutput(0, [rows, outputs]);
    if (runs.reduce((sum, { length }) => sum + length, 0) < rows)
      new Float32Array(koffi().view(output, rows * outputs * FLOAT_BYTES)).fill(0);
    for (const { adapter, address, first, length } of runs) {
      const rank = adapter.ranks[product]!;
      const down = after(address, adapter.offsets[product]!);
      // In these shapes the runtime multiplies each token apart, so its rounding does not depend on the batch.
      const narrow = floatsAt(this.#narrowAt(length * rank), [1, length, 1, rank]);
      const [from, to] = [after(node.inputs[0]!, first * inputs), after(output, first * outputs)];
      node.call([floatsAt(from, [1, length, 1, inputs]), floatsAt(down, [1, 1, 1, inputs, rank])], [narrow]);
      node.call(
        [narrow, floatsAt(after(down, inputs * rank), [1, 1, 1, rank, outputs])],
        [floatsAt(to, [1, length, 1, outputs])],
      );
    }
  }

  #narrowAt(length: number): bigint {
    if (this.#narrow.values.length < length) {
      const values = new Float32Array(new ArrayBuffer(length * FLOAT_BYTES));
      this.#narrow = { values, address: koffi().address(values) };
    }
    return this.#narrow.address;
  }
}

function runsOf(adapters: readonly (AdapterWeights | undefined)[]): Run[] {
  const runs: Run[] = [];
  for (const [first, adapter] of adapters.entries()) {
    if (!adapter) continue;
    if (adapter.digest === adapters[first - 1]?.digest) runs.at(-1)!.length++;
    else runs.push({ adapter, address: koffi().address(adapter.values), first, length: 1 });
  }
  return runs;
}

function after(address: bigint, floats: number): bigint {
  return address + BigInt(floats * FLOAT_BYTES);
}

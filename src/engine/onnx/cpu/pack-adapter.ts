import { Code, invalid, quote, StatorError } from "../../../common/stator-error.js";
import type { DecoderSpec } from "../../../model/decoder-spec.js";
import { tooLarge } from "../../../model/lora/adapter-files.js";
import { type LoraModule, readWeights } from "../../../model/lora/read-adapter.js";
import type { AdapterWeights } from "../../engine.js";
import { productsOf, widthsOf } from "../convert/adapted-graph.js";
import { nameInLanguageModel } from "../convert/checkpoint-tensors.js";

/** Where a module lies in its product's two matrices. */
interface Place {
  product: number;
  firstRank: number;
  firstOutput: number;
}

/**
 * Lays an adapter out for the graph's products. The modules of one product share two matrices, [inputs, rank] and then
 * [rank, outputs]. Their ranks add up, and the second matrix is zero outside each module's own block.
 */
export async function packAdapter(
  spec: DecoderSpec,
  modules: readonly LoraModule[],
  maxBytes: number,
): Promise<AdapterWeights> {
  const products = productsOf(spec);
  const widths = products.map(widthsOf);
  const [ranks, offsets] = [new Uint32Array(products.length), new Float64Array(products.length)];
  const places = new Map<LoraModule, Place>();
  for (const module of modules) {
    const found = locate(module, spec, products);
    if (!found) continue;
    places.set(module, { ...found, firstRank: ranks[found.product]! });
    ranks[found.product]! += module.rank;
  }
  if (places.size === 0) throw invalid("target_modules", "must be in the language model", modules[0]!.name);
  let length = 0;
  for (const [product, { inputs, outputs }] of widths.entries()) {
    offsets[product] = length;
    length += ranks[product]! * (inputs + outputs);
  }
  const bytes = length * Float32Array.BYTES_PER_ELEMENT;
  if (bytes > maxBytes) throw tooLarge(bytes, maxBytes);

  const values = new Float32Array(new SharedArrayBuffer(bytes));
  const digest = await readWeights(modules, (module, half, firstRow, rows) => {
    if (!places.has(module)) return;
    const { product, firstRank, firstOutput } = places.get(module)!;
    const [{ inputs, outputs }, rank, offset] = [widths[product]!, ranks[product]!, offsets[product]!];
    const [start, stride, scale] =
      half === "a"
        ? [offset + firstRank, rank, 1]
        : [offset + inputs * rank + firstRank * outputs + firstOutput, outputs, module.scale];
    const columns = module[half].shape[1]!;
    for (let index = 0, row = firstRow; index < rows.length; row++) {
      for (let column = 0; column < columns; column++) values[start + column * stride + row] = rows[index++]! * scale;
    }
  });
  return { digest, values, ranks, offsets };
}

/** Undefined for a module that generation does not read, such as a vision tower's. */
function locate(
  { name, a, b }: LoraModule,
  spec: DecoderSpec,
  products: ReturnType<typeof productsOf>,
): Omit<Place, "firstRank"> | undefined {
  const tensor = nameInLanguageModel(`${name}.weight`, spec);
  if (tensor === undefined) return undefined;
  for (const [product, linears] of products.entries()) {
    const at = linears.findIndex(({ weight }) => weight.name === tensor);
    if (at < 0) continue;
    const [{ shape }, own] = [linears[at]!.weight, [b.shape[0], a.shape[1]]];
    if (own.join() !== shape.join())
      throw invalid(name, `must have the base model's shape, ${quote(shape)}: is the adapter for another model?`, own);
    return { product, firstOutput: linears.slice(0, at).reduce((sum, { weight }) => sum + weight.shape[0]!, 0) };
  }
  const message = `the module ${quote(name)} is not supported: it is not a linear layer of this model's blocks`;
  throw new StatorError(Code.Unimplemented, message);
}

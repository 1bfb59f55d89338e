// The pieces of the GPU's graphs that the CPU provider can run too.
import fc from "fast-check";
import { Tensor } from "onnxruntime-node";
import { expect, onTestFinished, test } from "vitest";
import { DataType, GraphBuilder, tensorType } from "../../../../src/engine/onnx/convert/graph-builder.js";
import { chooseScheme, quantize } from "../../../../src/engine/onnx/convert/quantize.js";
import { addPeaks, greedyPick } from "../../../../src/engine/onnx/gpu/greedy-picks.js";
import { planePort } from "../../../../src/engine/onnx/gpu/paged-ports.js";
import { buildReadGraph, buildWriteGraph, writtenPort } from "../../../../src/engine/onnx/gpu/pool-graphs.js";
import { openGraph } from "../../../../src/engine/onnx/gpu/providers.js";
import { addQuantizedProduct } from "../../../../src/engine/onnx/gpu/quantized-product.js";
import { tinyWeights } from "../../../support/tiny-checkpoint.js";

async function open(graph) {
  const session = await openGraph(graph, { executionProviders: ["cpu"] });
  onTestFinished(() => session.release());
  return session;
}

test("a greedy pick is the first of the largest logits, and broken logits are an error", async () => {
  const graph = new GraphBuilder();
  graph.input("logits", tensorType(DataType.FLOAT, ["rows", 9]));
  addPeaks(graph, "logits", 9, "peaks");
  graph.output("peaks", tensorType(DataType.FLOAT, ["rows", 2]));
  const session = await open(graph.serialize("peaks"));
  const pick = async (rows) => {
    const { peaks } = await session.run({ logits: new Tensor(Float32Array.from(rows.flat()), [rows.length, 9]) });
    return rows.map((_, row) => greedyPick(peaks.data, row, 9));
  };
  const rows = fc.array(fc.array(fc.integer({ min: -5, max: 2 }), { minLength: 9, maxLength: 9 }), { minLength: 1 });
  await fc.assert(
    fc.asyncProperty(rows, async (rows) => {
      expect(await pick(rows)).toEqual(rows.map((row) => row.indexOf(Math.max(...row))));
    }),
  );
  await expect(pick([Array(9).fill(Number.NaN)])).rejects.toThrow("a logit of NaN");
  await expect(pick([Array(9).fill(1).with(3, Infinity)])).rejects.toThrow("a logit of Infinity");
});

test("blocks enter the pool token by token, leave it as they came, and disturb no other slot", async () => {
  const shape = { layers: 1, kvHeads: 2, headSize: 1 };
  const [writer, reader] = [await open(buildWriteGraph(shape, 3)), await open(buildReadGraph(shape, 3))];
  const empty = () => new Tensor("float16", new Uint16Array(3 * 6), [3, 3, 2, 1]);
  const block = [1, 1, 1, 2, 2, 2, 3, 4, 5, 6, 7, 1e9];
  const written = await writer.run({
    [planePort(0)]: empty(),
    [planePort(1)]: empty(),
    slots: new Tensor(BigInt64Array.of(2n), [1, 1, 1]),
    blocks: new Tensor(Float32Array.from(block), [1, 2, 2, 3, 1]),
  });
  const [one, two] = [0x3c00, 0x4000];
  expect([...new Uint16Array(written[writtenPort(0)].data.buffer)].slice(12)).toEqual([one, two, one, two, one, two]);
  const { blocks } = await reader.run({
    [planePort(0)]: written[writtenPort(0)],
    [planePort(1)]: written[writtenPort(1)],
    slots: new Tensor(Int32Array.of(2, 1), [2, 1]),
  });
  expect([...blocks.data]).toEqual([...block.with(-1, 65_504), ...Array(12).fill(0)]);
});

test.each([
  [8, 96],
  [4, 96],
  [4, 128],
  [4, 192],
])("either kernel's blocks hold the same %i-bit weights, in rows of %i", async (bits, columns) => {
  const rows = 4;
  const scheme = chooseScheme(bits, columns);
  const { blockSize } = scheme;
  const { codes, scales, zeroPoints } = quantize(tinyWeights("matrix", rows * columns, 0), scheme);
  const nibble = (bytes, index) => (bytes[index >> 1] >> (4 * (index % 2))) & 15;
  const expected = Array.from({ length: rows * columns }, (_, index) => {
    const [row, column] = [index % rows, Math.floor(index / rows)];
    const at = row * columns + column;
    const zeroAt = (2 * row * zeroPoints.length) / rows + Math.floor(column / blockSize);
    const level = bits === 8 ? codes[at] - 128 : nibble(codes, at) - nibble(zeroPoints, zeroAt);
    return expect.closeTo(level * scales[Math.floor(at / blockSize)], 5);
  });
  const identity = Float32Array.from({ length: columns ** 2 }, (_, index) => Number(index % (columns + 1) === 0));

  for (const kernel of ["tiles", "rows"]) {
    const graph = new GraphBuilder();
    const bytes = (values, shape) => graph.cast(graph.floats(Float32Array.from(values), shape), DataType.UINT8);
    const blocks = columns / blockSize;
    const weights = [bytes(codes, [rows, blocks, (blockSize * bits) / 8]), graph.floats(scales, [rows, blocks])];
    if (bits === 4) weights.push(bytes(zeroPoints, [rows, zeroPoints.length / rows]));
    graph.input("input", tensorType(DataType.FLOAT, [columns, columns]));
    const product = addQuantizedProduct(graph, "input", { weights, rows, ...scheme }, kernel);
    graph.output(product, tensorType(DataType.FLOAT, [columns, rows]));
    const session = await open(graph.serialize(kernel));
    const outputs = await session.run({ input: new Tensor(identity, [columns, columns]) });
    expect([...outputs[product].data]).toEqual(expected);
  }
});

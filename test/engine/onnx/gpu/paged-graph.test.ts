// No CPU kernel runs the paged graph, so these tests read it.
import { readFile } from "node:fs/promises";
import { fromBinary } from "@bufbuild/protobuf";
import { ModelProtoSchema } from "onnx-buf";
import { expect, test } from "vitest";
import { layoutOf } from "../../../../src/engine/onnx/convert/convert.js";
import { buildPagedGraph } from "../../../../src/engine/onnx/gpu/paged-graph.js";
import { convertTiny, TINY_REFERENCE } from "../support/tiny-model.js";

/** Each distinct view of the weights file that a node reads. */
function weightsOf(serialized) {
  const { node, initializer } = fromBinary(ModelProtoSchema, serialized).graph;
  const read = new Set(node.flatMap(({ input }) => input));
  const views = initializer
    .filter(({ name, externalData }) => externalData.length > 0 && read.has(name))
    .map(({ dataType, dims, externalData }) => [dataType, dims, externalData.map(({ value }) => value)].join(" "));
  return new Set(views);
}

test.each(TINY_REFERENCE.cases.map(({ model }) => model))("%s reads the weights that the CPU reads", async (name) => {
  for (const precision of ["f32", "q4"]) {
    const model = await convertTiny({ model: name }, precision);
    const expected = weightsOf(await readFile(model.graphPath));
    expect(expected.size).toBeGreaterThan(10);
    expect(weightsOf(buildPagedGraph(model.spec, layoutOf(model), 100, "tiles"))).toEqual(expected);
  }
});

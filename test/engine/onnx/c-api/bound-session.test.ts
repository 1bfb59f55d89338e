import { expect, onTestFinished, test } from "vitest";
import { koffi } from "../../../../src/common/native.js";
import { BoundSession } from "../../../../src/engine/onnx/c-api/bound-session.js";
import { DataType, GraphBuilder, tensorType } from "../../../../src/engine/onnx/convert/graph-builder.js";

const floats = (data) => ({ type: DataType.FLOAT, dims: [data.length], data });

function open(operator, compute?) {
  const graph = new GraphBuilder();
  graph.input("x", tensorType(DataType.FLOAT, ["length"]));
  graph.output("y", tensorType(DataType.FLOAT, ["length"]));
  graph.node(operator, [graph.apply("Abs", ["x"])], ["y"]);
  const customOps = compute && [{ name: "Own", inputs: [DataType.FLOAT], outputs: [DataType.FLOAT], compute }];
  const session = new BoundSession(graph.serialize("test"), { threads: 1, customOps });
  onTestFinished(() => session.close());
  return session;
}

test("a graph works in place on a part of the caller's array", () => {
  const session = open("Sqrt");
  const values = Float32Array.of(-4, 16, -81, 9);
  session.bindInput("x", floats(values.subarray(1, 3)));
  session.bindOutput("y", floats(values.subarray(1, 3)));
  session.run();
  session.run();
  expect([...values]).toEqual([-4, 2, 3, 9]);
});

test("an operator of the caller's runs among the runtime's", () => {
  const session = open("stator:Own", ({ inputs, bytesOfInput, allocateOutput }) => {
    const at = (address) => new Float32Array(koffi().view(address, bytesOfInput(0)));
    at(allocateOutput(0, [bytesOfInput(0) / 4])).set(at(inputs[0]).toReversed());
  });
  const result = new Float32Array(3);
  session.bindInput("x", floats(Float32Array.of(1, -2, 3)));
  session.bindOutput("y", floats(result));
  session.run();
  expect([...result]).toEqual([3, 2, 1]);
});

test("failures are thrown with their messages", () => {
  expect(() => open("NoSuchOperator")).toThrow("NoSuchOperator");
  const session = open("stator:Own", () => {
    throw new Error("it went wrong");
  });
  session.bindInput("x", floats(new Float32Array(1)));
  session.bindOutput("y", floats(new Float32Array(1)));
  expect(() => session.run()).toThrow("it went wrong");
  session.close();
  expect(() => session.bindInput("x", floats(new Float32Array(1)))).toThrow("the session is closed");
});

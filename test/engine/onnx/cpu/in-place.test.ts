import { afterEach, expect, test, vi } from "vitest";
import { Port } from "../../../../src/engine/onnx/graph-ports.js";
import { loadRuntime } from "../../../../src/engine/onnx/runtime.js";
import { convertTiny, largestError, tinyLogits } from "../support/tiny-model.js";

type Run = (inputs: object, fetches: Record<string, unknown>) => Promise<unknown>;

const TRIPPED = new Error("Non tensor type is temporarily not supported.");
const { InferenceSession } = await loadRuntime();
const sessionPrototype = (InferenceSession as unknown as { prototype: { run: Run } }).prototype;
const realRun = sessionPrototype.run;

afterEach(() => void vi.restoreAllMocks());

test("the installed runtime takes the in-place path", async () => {
  const run = vi.spyOn(sessionPrototype, "run");
  await tinyLogits(await convertTiny({}), 7);
  expect(run.mock.settledResults.at(-1)).toMatchObject({ type: "rejected", value: { message: TRIPPED.message } });
});

test.each<[string, (run: Run, ...args: Parameters<Run>) => Promise<unknown>, string]>([
  ["throws something else", () => Promise.reject(new Error("no sequences")), "no sequences"],
  ["throws before it runs", () => Promise.reject(TRIPPED), "its results differ"],
  [
    "fills the logits but not the cache",
    (run, inputs, fetches) => run(inputs, { [Port.tripwire]: null, [Port.logits]: fetches[Port.logits] }),
    "its results differ",
  ],
  ["no longer throws", (run, ...args) => run(...args).catch(() => ({})), "copied its outputs"],
])("a runtime that %s gets one warning and the same logits", async (_, misbehave, reason) => {
  vi.spyOn(sessionPrototype, "run").mockImplementation(function (this: unknown, inputs, fetches) {
    const run = realRun.bind(this);
    return Port.tripwire in fetches ? misbehave(run, inputs, fetches) : run(inputs, fetches);
  });
  const warn = vi.fn();
  const logits = await tinyLogits(await convertTiny({ model: "qwen3" }), 7, warn);
  expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining(reason));
  expect(largestError(logits, "qwen3")).toBeLessThan(1e-4);
});

import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test } from "vitest";
import { CONTEXT_EXCEEDED, Code, StatorError } from "../../src/common/stator-error.js";
import { StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { ModelService } from "../../src/gen/stator/v1/model_pb.js";
import { MAX_COUNTED_TOKENS } from "../../src/request/request-limits.js";
import { bind } from "../../src/rpc/service-binding.js";
import { counting, MemoryMesh } from "../support/memory-mesh.js";

const text = (value: string) => ({ case: "text", value });

async function startMesh(card = {}) {
  const mesh = new MemoryMesh();
  onTestFinished(() => mesh.close());
  const prompts = [];
  await mesh.worker((start, context) => {
    prompts.push(start.input.value.ids);
    return counting(4096)(start, context);
  }, card);
  const { gateway, generate } = await mesh.gateway();
  const tokenize = (start) => gateway.tokenize(create(StartSchema, start), new AbortController().signal);
  return { tokenize, generate, prompts };
}

test.each([
  text("Hello there"),
  { case: "chat", value: { messages: [{ role: "user", content: "Hi" }] } },
  {
    case: "chat",
    value: { messages: [{ role: "user", content: "Hi" }], tools: [{ name: "time", parameters: "{}" }] },
  },
])("gives the very prompt that a worker gets, for $case", async (input) => {
  const { tokenize, generate, prompts } = await startMesh({ contextLength: 4096 });
  const tokenized = await tokenize({ input });
  expect(prompts).toEqual([]);
  for await (const _ of generate({ input, maxTokens: 1 }));
  expect(tokenized).toEqual({ tokens: prompts[0], model: "toy", contextLength: 4096 });
});

test("counts a prompt that is far past the context, up to a limit", async () => {
  const { tokenize } = await startMesh();
  expect((await tokenize({ input: text("\u0001".repeat(5000)), omitSpecialTokens: true })).tokens).toHaveLength(5000);
  await expect(tokenize({ input: text("\u0001".repeat(MAX_COUNTED_TOKENS + 20_000)) })).rejects.toMatchObject({
    message: "the prompt is too long to count: the limit is 262144 tokens, and the context is 64",
    reason: CONTEXT_EXCEEDED,
  });
});

test("refuses a model that is not served, and one whose workers take text", async () => {
  const { tokenize } = await startMesh({ input: ModelInput.TEXT });
  await expect(tokenize({ model: "other", input: text("Hi") })).rejects.toMatchObject({ code: Code.NotFound });
  await expect(tokenize({ input: text("Hi") })).rejects.toMatchObject({ code: Code.Unimplemented, field: "model" });
});

test("asks a worker that takes text, and another if that one refuses", async () => {
  const mesh = new MemoryMesh();
  onTestFinished(() => mesh.close());
  let calls = 0;
  const service = bind(ModelService, {
    tokenize({ start }) {
      if (calls++ === 0) throw new StatorError(Code.Unavailable, "draining");
      return { tokenIds: [start.input.value.length], contextLength: 99 };
    },
  });
  for (const _ of [1, 2]) await mesh.worker(counting(), { input: ModelInput.TEXT }, { services: [service] });
  const { gateway } = await mesh.gateway();
  const tokenized = await gateway.tokenize(create(StartSchema, { input: text("Hello") }), new AbortController().signal);
  expect(tokenized).toEqual({ tokens: [5], model: "toy", contextLength: 99 });
});

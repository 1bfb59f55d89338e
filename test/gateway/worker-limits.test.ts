import { expect, onTestFinished, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { Feature } from "../../src/gen/stator/v1/model_card_pb.js";
import { counting, MemoryMesh } from "../support/memory-mesh.js";
import { collect, readAnswer, tokenInput } from "../support/requests.js";

test.each([false, true])("a request past a worker's limit goes to another (remote router: %s)", async (remote) => {
  const mesh = new MemoryMesh();
  onTestFinished(() => mesh.close());
  const features = [Feature.LOGIT_BIAS];
  for (let count = 0; count < 3; count++) await mesh.worker(counting(), { features, limits: { biasedTokens: 1 } });
  mesh.router();
  const { generate, placer } = await mesh.gateway({ remote });
  const start = { input: tokenInput([70]), maxTokens: 1, sampling: { logitBias: { 70: 1, 71: 1 } } };
  await expect(collect(generate(start))).rejects.toMatchObject({
    code: Code.InvalidArgument,
    field: "logit_bias",
    message: "logit_bias must have at most 1 tokens on this model's engine, got 2",
  });

  const roomy = await mesh.worker(counting(), { features });
  for (let count = 0; count < 10; count++) expect((await readAnswer(generate(start))).workers).toEqual([roomy.id]);
  expect(placer?.fallbacks ?? 0).toBe(0);
});

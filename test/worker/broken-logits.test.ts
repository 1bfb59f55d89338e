import { expect, onTestFinished, test, vi } from "vitest";
import { Code, connect, GatewayClient } from "../../src/index.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { useScratchCache } from "../engine/onnx/support/tiny-model.js";
import { LocalMesh } from "../support/local-mesh.js";
import { readAnswer, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";

const POISON = 302;

/** Two workers of a model whose first norm overflows for one token. */
async function startMesh() {
  useScratchCache();
  const model = await writeTinyChatModel(scratchFolder(), 2048, {
    config: { tie_word_embeddings: false },
    edit(tensors) {
      const { values, shape } = tensors.get("model.embed_tokens.weight");
      for (const token of range(shape[0])) values[token * shape[1]] = token === POISON ? 64 : 0;
      tensors.get("model.layers.0.input_layernorm.weight").values[0] = 2 ** 127;
      // The model never picks that token itself.
      tensors.get("lm_head.weight").values.fill(0, POISON * shape[1], (POISON + 1) * shape[1]);
    },
  });
  const logger = { debug() {}, info() {}, warn() {}, error: vi.fn() };
  const local = new LocalMesh(connect({ logger }));
  onTestFinished(() => local.close());
  const flags = { model, engine: "onnx", precision: "f32", kvCacheTokens: 2048, prefillChunk: 16 };
  const workers = [await local.worker(flags), await local.worker(flags)];
  const client = new GatewayClient((await local.gateway()).address);
  onTestFinished(() => client.close());
  const ask = (ids: number[], changes = {}, onOutput?) => {
    const request = { input: tokenInput(ids), workerId: workers[0].id, sampling: { temperature: 0 }, ...changes };
    return readAnswer(client.generate({ maxTokens: 4, ignoreEos: true, ...request }), onOutput);
  };
  return { workers, logger, ask };
}

const poisoned = [...range(20, 1), POISON, ...range(40, 1)];
const failure = { code: Code.DataLoss, message: "the model produced a logit of NaN" };

test("NaN logits fail their request on one worker, however it samples, and leave nothing in the cache", async () => {
  const { workers, logger, ask } = await startMesh();
  const ways = [
    {},
    { sampling: { temperature: 1, topK: 5 } },
    { ignoreEos: false, minTokens: 2, stopTokenIds: [0] },
    { logprobs: 2 },
  ];
  for (const way of ways) await expect(ask(poisoned, way)).rejects.toMatchObject(failure);
  // The error can arrive before the step that frees the blocks is reported.
  await expect.poll(() => workers[0].stats()).toMatchObject({ cachedBlocks: 0, usedBlocks: 0 });
  expect(workers[1].stats().computedPromptTokens).toBe(0);
  expect(logger.error).toHaveBeenCalledTimes(ways.length);
});

test("an answer that runs beside a request with NaN logits, and shares its prefix, is unchanged", async () => {
  const { workers, ask } = await startMesh();
  const { tokens } = await ask(range(20, 1), { maxTokens: 200, workerId: workers[1].id });
  let failed: Promise<unknown>;
  const beside = await ask(range(20, 1), { maxTokens: 200 }, () => {
    failed ??= ask(poisoned).catch((error) => error);
  });
  expect(await failed).toMatchObject(failure);
  expect(beside).toMatchObject({ tokens, workers: [workers[0].id] });
});

import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { GatewayClient } from "../../src/index.js";
import { ENDPOINT, LocalMesh } from "../support/local-mesh.js";
import { readAnswer } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";

const REAL = { engine: "onnx", precision: "q8", kvCacheTokens: 2048 };

let local: LocalMesh;
beforeEach(() => {
  local = new LocalMesh();
});
afterEach(() => local.close());

const requestOf = (prompt: number[], maxTokens: number, soFar: number[] = []) => ({
  input: { case: "tokens" as const, value: { ids: [...prompt, ...soFar], generatedCount: soFar.length } },
  maxTokens,
  ignoreEos: true,
  logprobs: 0,
  sampling: { temperature: 1, seed: 5n },
});

/** Log probabilities differ at the least change in the logits, long before a token does. */
async function scored(outputs, onOutput = (_count: number): unknown => undefined) {
  const logprobs: number[] = [];
  const answer = await readAnswer(outputs, (output, count) => {
    logprobs.push(...output.logprobs.map(({ logprob }) => logprob));
    onOutput(count);
  });
  expect(logprobs).toHaveLength(answer.tokens.length);
  return { ...answer, logprobs };
}

const ask = ({ id }, request) => scored(local.mesh.client(ENDPOINT).direct(id, request));

async function gatewayClient() {
  const client = new GatewayClient((await local.gateway()).address);
  onTestFinished(() => client.close());
  return client;
}

test("an answer resumed in other chunks, with other threads and beside others, has the same scores", async () => {
  const first = await local.worker({ ...REAL, prefillChunk: 200 });
  const second = await local.worker({ ...REAL, prefillChunk: 32 }, { threads: 2 });
  // Flash attention would compute the last of 129 tokens alone.
  const prompts = [range(129, 1000), range(33, 1000), [1000]];
  const answers = [];
  for (const prompt of prompts) answers.push(await ask(first, requestOf(prompt, 12)));
  const resume = (prompt, index) => ask(second, requestOf(prompt, 4, answers[index].tokens.slice(0, 8)));
  const resumed = await Promise.all(prompts.map(resume));
  expect(resumed.map(({ logprobs }) => logprobs)).toEqual(answers.map(({ logprobs }) => logprobs.slice(8)));
});

test("with --exact-turns a later turn has the same scores where the earlier answer is cached and where it is not", async () => {
  const flags = { ...REAL, exactTurns: true };
  const [warm, cold] = [await local.worker(flags), await local.worker(flags)];
  const { tokens } = await ask(warm, requestOf(range(20, 1000), 16));
  const next = requestOf([...range(20, 1000), ...tokens, 7, 8], 4);
  expect((await ask(warm, next)).logprobs).toEqual((await ask(cold, next)).logprobs);
});

test("a draining worker hands over an answer's blocks, and the scores are the same", async () => {
  const [leaving, staying] = [await local.worker(REAL), await local.worker(REAL)];
  const request = requestOf(range(10, 1000), 64);
  const outputs = (await gatewayClient()).generate({ ...request, workerId: leaving.id });
  const moved = await scored(outputs, (count) => count >= 24 && void leaving.drain(0));
  expect(moved.workers).toEqual([leaving.id, staying.id]);
  expect(staying.stats().pulledBlocks).toBeGreaterThanOrEqual(2);
  expect(staying.stats().computedPromptTokens).toBeLessThanOrEqual(16);
  expect(moved.logprobs).toEqual((await ask(staying, request)).logprobs);
});

test("a prefill worker computes only the prompt of a resumed answer, and the scores are the same", async () => {
  const [plain, decode] = [await local.worker(REAL), await local.worker({ ...REAL, role: "decode" })];
  const prefill = await local.worker({ ...REAL, role: "prefill" });
  const { tokens, logprobs } = await ask(plain, requestOf(range(40, 1000), 16));
  const { kvTransferAddress: address } = [...local.mesh.peers("dynamo")].find(({ id }) => id === prefill.id).instance;
  const prefillWorker = { instanceId: prefill.id, address };
  const resumed = await ask(decode, { ...requestOf(range(40, 1000), 4, tokens.slice(0, 12)), prefillWorker });
  expect(resumed.logprobs).toEqual(logprobs.slice(12));
  expect([prefill.stats().computedPromptTokens, decode.stats().pulledBlocks]).toEqual([32, 2]);
});

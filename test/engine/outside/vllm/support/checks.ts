import { afterAll, beforeAll, expect, test } from "vitest";
import { FinishReason } from "../../../../../src/gen/stator/v1/generate_pb.js";
import { Code, GatewayClient } from "../../../../../src/index.js";
import controls from "../../../../fixtures/reference/controls.json" with { type: "json" };
import greedy from "../../../../fixtures/reference/greedy.json" with { type: "json" };
import { LocalMesh } from "../../../../support/local-mesh.js";
import { chatInput, collect, postJson, readAnswer, tokenInput } from "../../../../support/requests.js";
import { range } from "../../../../support/sim-scheduler.js";
import { MODEL } from "../../../../support/stator-process.js";

export const BLOCK_SIZE = 32;
/** Each server's cache. vLLM keeps one more block for itself. */
export const CACHE_BLOCKS = 16;

/** Three blocks and a token. */
const promptOf = (first: number) => range(3 * BLOCK_SIZE + 1, first);

/** What must hold of two vLLMs behind a gateway, whether they are real or replayed. In order, as caches carry over. */
export function checkTwoServers(servers: () => { url: string; events: string }[]) {
  const mesh = new LocalMesh();
  let gateway;
  let client;
  let workers;
  const startWorker = (index, flags = {}) => mesh.worker({ engine: "vllm", engineUrl: servers()[index].url, ...flags });
  /** With a seed, so that the request is the same on every run. */
  const generate = (start) =>
    client.generate({ model: MODEL, ...start, sampling: { temperature: 0, seed: 1n, ...start.sampling } });
  const onFirst = (start) => generate({ workerId: workers[0].id, ...start });
  const firstOutput = async (prompt, start = {}) =>
    (await collect(generate({ input: tokenInput(prompt), maxTokens: 1, ...start })))[0];
  /** Past Stator, which can then know of the prompt only by the server's events. */
  const sendDirectly = async (index, prompt) => {
    const body = { prompt, max_tokens: 1, temperature: 0 };
    const headers = { "content-type": "application/json" };
    expect((await postJson(`${servers()[index].url}/v1/completions`, body, { headers })).status).toBe(200);
  };
  const untilCached = (worker, blocks) => expect.poll(() => worker.stats().cachedBlocks).toBe(blocks);

  beforeAll(async () => {
    gateway = await mesh.gateway();
    client = new GatewayClient([gateway.address]);
    workers = await Promise.all([startWorker(0), startWorker(1)]);
  });
  afterAll(async () => {
    client.close();
    await mesh.close();
  });

  test("KV events steer each request to the server that has its prefix", async () => {
    const prompts = [promptOf(1000), promptOf(2000)];
    for (const index of [0, 1]) await sendDirectly(index, prompts[index]);
    await Promise.all(workers.map((worker) => untilCached(worker, 3)));
    // The gateway hears a moment after the workers.
    await expect.poll(gateway.service.renderMetrics).toMatch(/^stator_router_indexed_blocks\{.*\} 6$/m);
    for (const index of [1, 1, 0, 0, 1]) {
      expect(await firstOutput(prompts[index])).toMatchObject({
        route: { workerId: workers[index].id, overlapTokens: 96 },
        cachedTokens: 96,
      });
    }
  });

  test("a salted prefix is found under its own salt, and under no other", async () => {
    const cachedWith = async (cacheSalt) =>
      (await firstOutput(promptOf(1000), { cacheSalt, workerId: workers[0].id })).cachedTokens;
    expect(await cachedWith("tenant/a@example")).toBe(0);
    await untilCached(workers[0], 6);
    expect([await cachedWith("tenant/a@example"), await cachedWith("b")]).toEqual([96, 0]);
  });

  test("a worker that starts late has the cache replayed, or else learns it from its own prompts", async () => {
    const replayed = await startWorker(1, { servedModelName: "replayed" });
    expect(replayed.stats().cachedBlocks).toBe(3);
    const unaided = await startWorker(1, { servedModelName: "unaided", engineEvents: servers()[1].events });
    const longer = range(4 * BLOCK_SIZE + 1, 2000);
    expect((await firstOutput(longer, { model: "unaided" })).cachedTokens).toBe(0);
    await untilCached(unaided, 4);
    expect((await firstOutput(longer, { model: "unaided" })).cachedTokens).toBe(128);
  });

  test("evicted blocks are forgotten", async () => {
    await sendDirectly(1, range(CACHE_BLOCKS * BLOCK_SIZE - 2, 3000));
    await untilCached(workers[1], CACHE_BLOCKS - 1);
    expect((await firstOutput(promptOf(2000), { workerId: workers[1].id })).cachedTokens).toBe(0);
  });

  test("gives the tokens that transformers does, and goes on past the end token when asked to", async () => {
    const [{ prompt, expected }] = greedy.cases;
    const answer = await readAnswer(onFirst({ input: tokenInput(prompt) }));
    expect(answer).toMatchObject({ text: "The capital of France is Paris.", finish: { reason: FinishReason.STOP } });
    const onward = await readAnswer(onFirst({ input: tokenInput(prompt), maxTokens: 12, ignoreEos: true }));
    expect(onward.tokens).toEqual(expected.slice(0, 12));
  });

  test("penalties, bias and min_tokens give the tokens that transformers gives", async () => {
    for (const { prompt, start, tokens } of controls.cases.filter(({ start }) => Object.keys(start).length > 0)) {
      const answer = await readAnswer(onFirst({ ...start, input: tokenInput(prompt), maxTokens: controls.newTokens }));
      expect(answer.tokens).toEqual(tokens);
    }
  });

  test("the scores of a prompt and of its answer are those of transformers, whatever the penalties", async () => {
    const { prompt, sequence, scores } = controls.scored;
    const sampling = { logitBias: { 504: 5 }, temperature: 0.5, topK: 1 };
    const outputs = await collect(
      onFirst({ input: tokenInput(prompt), logprobs: 3, echo: true, maxTokens: 3, sampling }),
    );
    const [first, ...rest] = outputs.flatMap(({ promptLogprobs, logprobs }) => [...promptLogprobs, ...logprobs]);
    expect([first.tokenId, first.logprob, rest.length]).toEqual([prompt[0], undefined, prompt.length + 2]);
    for (const [index, { tokenId, logprob, top }] of rest.entries()) {
      expect([tokenId, top.map((each) => each.tokenId)]).toEqual([sequence[index + 1], scores[index].top]);
      expect(logprob).toBeCloseTo(scores[index].logprob, 2);
    }
  });

  test("a seed repeats an answer, and a top_p of 0 is greedy", async () => {
    const draw = async (sampling) =>
      (await readAnswer(onFirst({ input: tokenInput([504]), maxTokens: 4, sampling }))).tokens;
    const first = await draw({ temperature: 1, seed: -1n });
    expect(await draw({ temperature: 1, seed: -1n })).toEqual(first);
    expect(await draw({ temperature: 1, seed: 2n })).not.toEqual(first);
    expect(await draw({ temperature: 2, topP: 0 })).toEqual(await draw({}));
  });

  test("holds answers to a schema and to tags, and a bad schema is the request's fault", async () => {
    const ask = async (form) =>
      (await readAnswer(onFirst({ input: chatInput("Hi"), maxTokens: 30, constraint: { form } }))).text;
    expect(JSON.parse(await ask({ case: "jsonSchema", value: '{"const": "東京🦙"}' }))).toBe("東京🦙");
    const tags = [{ begin: "<n>", jsonSchema: '{"enum": [7]}', end: "</n>" }];
    expect(await ask({ case: "tagged", value: { trigger: "<n", tags, required: true, single: true } })).toBe(
      "<n>7</n>",
    );
    const refusal = { code: Code.InvalidArgument, message: expect.stringContaining("vLLM answered 400") };
    await expect(ask({ case: "jsonSchema", value: '{"type": "nope"}' })).rejects.toMatchObject(refusal);
  });

  test("a decode worker's prompt is computed by the other server, and gives the same answer", async () => {
    const [decode, prefill] = await Promise.all([
      startWorker(0, { servedModelName: "split", role: "decode" }),
      startWorker(1, { servedModelName: "split", role: "prefill" }),
    ]);
    const { prompt, expected } = greedy.cases.findLast(({ prompt }) => prompt.length > BLOCK_SIZE);
    const start = { model: "split", input: tokenInput(prompt), maxTokens: 6, ignoreEos: true, cacheSalt: "fresh" };
    expect((await readAnswer(generate(start))).tokens).toEqual(expected.slice(0, 6));
    expect(decode.stats()).toMatchObject({ remotePrefills: 1, failedPulls: 0, computedPromptTokens: 0 });
    expect(prefill.stats().computedPromptTokens).toBe(prompt.length);
  });
}

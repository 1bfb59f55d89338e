import { afterEach, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { useScratchCache } from "../engine/onnx/support/tiny-model.js";
import { familyTensor, writeFamilyCheckpoint } from "../support/family-checkpoint.js";
import { events, postJson } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { killAll, meshOf, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";

const INTERVAL = 512;
const noise = (length, seed) => range(length).map((index) => (index * index * seed + index) % 300);
const GREEDY = { temperature: 0, ignore_eos: true, logprobs: 0 };

afterEach(killAll);

async function mesh(flagsOfWorkers, checkpointOptions = { config: { max_position_embeddings: 8192 } }) {
  useScratchCache();
  const { directory } = await writeFamilyCheckpoint(scratchFolder(), "qwen3.5", checkpointOptions);
  const gateway = await spawnGateway();
  const shared = ["--model", directory, "--served-model-name=hybrid", "--join", gateway.meshAddress];
  const workers = await Promise.all(flagsOfWorkers.map((flags) => spawnWorker([...shared, ...flags])));
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(workers.length);
  const post = (prompt, fields) =>
    postJson(`${gateway.url}/v1/completions`, { prompt, max_tokens: 8, ...GREEDY, ...fields });
  const ask = async (prompt, fields = {}) => {
    const { choices, usage } = await (await post(prompt, fields)).json();
    return { logprobs: choices[0].logprobs.token_logprobs, cached: usage.prompt_tokens_details.cached_tokens };
  };
  const statsOf = async ({ id }) => (await meshOf(gateway)).instances.find((instance) => instance.id === id).stats;
  return { gateway, workers, post, ask, statsOf };
}

test("a second turn is routed to its checkpoints, and computes only its new tokens and part of an interval", async () => {
  const { gateway, ask } = await mesh([["--prefix-pull=never", "--speculate=ngram"], ["--prefix-pull=never"]]);
  for (const seed of [3, 5, 7]) {
    const first = noise(1000 + 200 * seed, seed);
    await ask(first);
    // Templates drop the reasoning of earlier turns, so the second leaves the first just before its prompt's end.
    const second = [...first.slice(0, -3), ...noise(50, 11)];
    await expect.poll(async () => (await readyWorkers(gateway)).every(({ stats }) => stats.running === 0)).toBe(true);
    const { logprobs, cached } = await ask(second);
    expect(second.length - cached).toBeLessThanOrEqual(50 + INTERVAL);
    expect(logprobs).toEqual((await ask(second, { cache_salt: "cached nowhere" })).logprobs);
  }
});

test("remote prefill, a pull and a killed worker leave an answer as it is, bit for bit", async () => {
  const decode = ["--role=decode", "--prefix-pull=always"];
  const { workers, post, ask, statsOf } = await mesh([["--role=prefill"], decode, decode]);
  const [prefill, first, second] = workers;
  const prompt = noise(1300, 3);
  const remote = await ask(prompt, { worker_id: first.id });
  await expect.poll(() => statsOf(first)).toMatchObject({ remotePrefills: 1, pulledBlocks: 2 });
  await prefill.kill("SIGTERM");
  expect(await ask(prompt, { worker_id: second.id })).toEqual({ ...remote, cached: 2 * INTERVAL });

  const long = { max_tokens: 3000, cache_salt: "computed here" };
  const streamed = [];
  for await (const { choices } of events(await post(prompt, { ...long, stream: true, worker_id: first.id }))) {
    const [before, after] = [streamed.length, streamed.push(...(choices[0]?.logprobs?.token_logprobs ?? []))];
    if (before < 300 && after >= 300) first.child.kill("SIGKILL");
  }
  await expect.poll(async () => (await statsOf(second)).computedPromptTokens).toBeGreaterThan(prompt.length + 300);
  expect(streamed.slice(0, 8)).toEqual(remote.logprobs);
  expect(streamed).toEqual((await ask(prompt, long)).logprobs);
});

test("a checkpoint that is larger than a message may usually be is pulled", async () => {
  const [heads, size] = [40, 512];
  const channels = (4 + heads) * size;
  const shapes = {
    "in_proj_qkv.weight": [channels, 64],
    "conv1d.weight": [channels, 1, 4],
    "in_proj_z.weight": [heads * size, 64],
    "in_proj_a.weight": [heads, 64],
    "in_proj_b.weight": [heads, 64],
    "out_proj.weight": [64, heads * size],
    "norm.weight": [size],
    A_log: [heads],
    dt_bias: [heads],
  };
  const edit = (tensors) => {
    for (const name of tensors.keys()) {
      const shape = shapes[name.split("linear_attn.")[1]];
      if (shape) tensors.set(name, familyTensor(name, shape));
    }
  };
  const config = { linear_num_value_heads: heads, linear_key_head_dim: size, linear_value_head_dim: size };
  const flags = ["--block-size=8", "--kv-cache-tokens=32", "--prefix-pull=always"];
  const { workers, ask, statsOf } = await mesh([flags, flags], { config, edit });
  const computed = await ask(noise(12, 3), { worker_id: workers[0].id, max_tokens: 2 });
  expect(await ask(noise(12, 3), { worker_id: workers[1].id, max_tokens: 2 })).toEqual({ ...computed, cached: 8 });
  await expect.poll(() => statsOf(workers[1])).toMatchObject({ pulledBlocks: 1, failedPulls: 0 });
});

test("a checkpoint with a vision tower that Stator lacks serves text, and refuses a picture", async () => {
  const { gateway } = await mesh([[]]);
  const chat = (content) =>
    postJson(`${gateway.url}/v1/chat/completions`, { messages: [{ role: "user", content }], max_tokens: 2 });
  expect((await chat("Hello")).status).toBe(200);
  const refusal = await chat([{ type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } }]);
  expect([refusal.status, (await refusal.json()).error.message]).toEqual([
    400,
    expect.stringMatching(/"hybrid" takes, which is text, got "image"/),
  ]);
});

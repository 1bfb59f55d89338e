import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { until } from "../chaos/until.js";
import { postJson } from "../support/requests.js";
import { killAll, meshOf, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";

const CACHE_TOKENS = 1024;
/** Whole pages, and a little more, so that every repeat computes the same few tokens. */
const PROMPT_TOKENS = 520;
const CACHED_TOKENS = 512;
const MOST_LOGPROB_ERROR = 0.02;

const promptOf = (seed) => Array.from({ length: PROMPT_TOKENS }, (_, index) => 20 + ((seed + index * index) % 199));

/** A prompt that is read back from host memory or from disk, also after a restart, is answered as from the device's cache. */
export async function checkTiers({ model, device, precision }) {
  const folder = mkdtempSync(join(tmpdir(), "stator-tiers-"));
  try {
    const gateway = await spawnGateway();
    const flags = ["--model", model, "--precision", precision, "--device", device, "--join", gateway.meshAddress];
    // Each has a name of its own, or it would pull the prompt from the other.
    const start = async (name, tier) => {
      const own = [`--served-model-name=${name}`, `--kv-cache-tokens=${CACHE_TOKENS}`, "--prefix-pull=always", tier];
      const worker = await spawnWorker([...flags, ...own]);
      await until(name, async () => (await readyWorkers(gateway)).some(({ id }) => id === worker.id), 50);
      return worker;
    };
    const statsOf = async ({ id }) => (await meshOf(gateway)).instances.find((each) => each.id === id).stats;
    const ask = async (name, seed) => {
      const fields = { model: name, prompt: promptOf(seed), max_tokens: 8, temperature: 0, ignore_eos: true };
      const answer = await (await postJson(`${gateway.url}/v1/completions`, { ...fields, logprobs: 0 })).json();
      assert.ok(answer.choices, JSON.stringify(answer));
      const [{ text, logprobs }] = answer.choices;
      return { text, logprobs: logprobs.token_logprobs, cached: answer.usage.prompt_tokens_details.cached_tokens };
    };
    const readBack = async (name, worker, expected) => {
      const { text, logprobs, cached } = await ask(name, 0);
      assert.deepEqual({ text, cached }, { text: expected.text, cached: CACHED_TOKENS });
      await until("restored blocks", async () => (await statsOf(worker)).restoredBlocks > 0, 50);
      const logprobError = Math.max(...logprobs.map((logprob, at) => Math.abs(logprob - expected.logprobs[at])));
      assert.ok(logprobError < MOST_LOGPROB_ERROR, `a logprob from the ${name} tier is off by ${logprobError}`);
      const { restoredBlocks, tierFailures } = await statsOf(worker);
      assert.equal(tierFailures, 0);
      return { restoredBlocks, logprobError };
    };
    const evictAndReadBack = async (name, tier) => {
      const worker = await start(name, tier);
      await ask(name, 0);
      const fromDevice = await ask(name, 0);
      for (const seed of [1, 2, 3]) await ask(name, seed);
      return { worker, fromDevice, result: await readBack(name, worker, fromDevice) };
    };

    const onDisk = `--kv-disk=${folder}`;
    const [host, disk] = await Promise.all([
      evictAndReadBack("host", "--kv-host-memory=1Gi"),
      evictAndReadBack("disk", onDisk),
    ]);
    await disk.worker.kill("SIGTERM");
    const afterRestart = await readBack("disk", await start("disk", onDisk), disk.fromDevice);
    return { host: host.result, disk: disk.result, afterRestart };
  } finally {
    await killAll();
    rmSync(folder, { recursive: true, force: true });
  }
}

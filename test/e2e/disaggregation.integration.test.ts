import { readFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { collect, events, postJson } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { killAll, meshOf, readyWorkers, spawnGateway, spawnUp, spawnWorker } from "../support/stator-process.js";

const statsOf = async (gateway, { id }) =>
  (await meshOf(gateway)).instances.find((instance) => instance.id === id).stats;

describe("with real weights in f32", () => {
  let up;
  beforeAll(async () => {
    up = await spawnUp(["--precision=f32", "--workers=2", "--prefill-workers=1", "--prefix-pull=always"]);
  });
  afterAll(killAll);

  test("remote, pulled and local prefill give the same tokens, and transferred blocks are not computed again", async () => {
    const workers = await readyWorkers(up);
    const [first, second] = workers.filter(({ role }) => role === "decode");
    const prefill = workers.find(({ role }) => role === "prefill");
    const messages = [{ role: "user", content: `Summarise this:\n${readFileSync("LICENSE", "utf8").slice(0, 2000)}` }];
    const ask = async (fields) => {
      const body = { messages, max_tokens: 32, ignore_eos: true, seed: 5, ...fields };
      const { choices, usage } = await (await postJson(`${up.url}/v1/chat/completions`, body)).json();
      return { text: choices[0].message.content, length: usage.prompt_tokens };
    };

    const remote = await ask({ worker_id: first.id });
    const blocks = Math.floor((remote.length - 1) / 16);
    // On a busy machine the gateway may probe a worker, and each probe has a prompt of one token.
    const andProbes = (tokens) => expect.toBeOneOf(range(4, tokens));
    const lastBlock = remote.length - 16 * blocks;
    const transferred = { pulledBlocks: blocks, computedPromptTokens: andProbes(lastBlock) };
    expect(blocks).toBeGreaterThan(20);
    expect(await statsOf(up, first)).toMatchObject({ ...transferred, remotePrefills: 1 });
    expect(await statsOf(up, prefill)).toMatchObject({ computedPromptTokens: 16 * blocks });

    process.kill(prefill.pid, "SIGTERM");
    await expect.poll(() => readyWorkers(up)).toHaveLength(2);
    expect(await ask({ worker_id: second.id })).toEqual(remote);
    expect(await statsOf(up, second)).toMatchObject({ ...transferred, remotePrefills: 0 });

    expect(await ask({ worker_id: second.id, cache_salt: "cached nowhere" })).toEqual(remote);
    expect((await statsOf(up, second)).computedPromptTokens).toEqual(andProbes(lastBlock + remote.length));
  });
});

describe("a fault during a transfer, on the simulated engine", () => {
  afterEach(killAll);
  const prompts = range(4, 1).map((first) => range(2000, first));

  /** A prefill takes about four seconds, one at a time. A decode worker that computes a prompt itself takes no time. */
  async function mesh(decodeCount: number) {
    const gateway = await spawnGateway();
    const start = (...flags) => spawnWorker(["--engine=sim", "--join", gateway.meshAddress, ...flags]);
    const [prefill, ...decodes] = await Promise.all([
      start("--role=prefill", "--prefill-chunk=4", "--max-batch-size=1"),
      ...range(decodeCount).map(() => start("--role=decode")),
    ]);
    await expect.poll(() => readyWorkers(gateway)).toHaveLength(1 + decodeCount);
    const ask = async (prompt, fields = {}, init = {}) => {
      const response = await postJson(
        `${gateway.url}/v1/completions`,
        { prompt, max_tokens: 20, temperature: 0, stream: true, ...fields },
        init,
      );
      return (await collect(events(response))).map(({ choices }) => choices[0].text).join("");
    };
    const reached = (worker, condition) =>
      expect.poll(async () => condition(await statsOf(gateway, worker))).toBe(true);
    const nothingLeft = async () => {
      const { instances, gateways } = await meshOf(gateway);
      return [...instances, ...gateways]
        .flatMap(({ activeRequests, stats }) => [activeRequests, stats.usedBlocks, stats.leases, stats.bookings])
        .filter(Boolean);
    };
    return { prefill, decodes, ask, reached, expectNothingLeft: () => expect.poll(nothingLeft).toEqual([]), gateway };
  }

  /** One request is mid-transfer and one waits in the prefill queue. */
  async function startTwo({ ask, reached, prefill, decodes }, init = {}) {
    const answers = Promise.all(prompts.slice(0, 2).map((prompt) => ask(prompt, { worker_id: decodes[0].id }, init)));
    await reached(prefill, ({ sentBlocks, waiting }) => sentBlocks > 0 && waiting === 1);
    return { answers };
  }
  const undisturbed = ({ ask }) =>
    Promise.all(prompts.slice(0, 2).map((prompt) => ask(prompt, { cache_salt: "fresh" })));

  test.each(["SIGKILL", "SIGSTOP"])(
    "%s of the prefill worker, mid-transfer, queued or not yet dialled, loses no answer",
    async (signal) => {
      const running = await mesh(1);
      const { answers } = await startTwo(running);
      process.kill(running.prefill.pid, signal);
      const late = running.ask(prompts[2]);
      expect(await answers).toEqual(await undisturbed(running));
      expect(await late).toBe(await running.ask(prompts[2], { cache_salt: "fresh" }));
      expect((await statsOf(running.gateway, running.decodes[0])).failedPulls).toBeGreaterThanOrEqual(2);
      await running.expectNothingLeft();
    },
  );

  test("killing the decode worker moves its answers, and frees the prefill worker's blocks", async () => {
    const running = await mesh(2);
    const { answers } = await startTwo(running);
    await running.decodes[0].kill();
    const texts = await answers;
    await running.expectNothingLeft();
    await running.prefill.kill();
    expect(texts).toEqual(await undisturbed(running));
  });

  test("a cancel, mid-transfer or queued, stops the prefill and frees both sides", async () => {
    const running = await mesh(1);
    const leave = new AbortController();
    const { answers } = await startTwo(running, { signal: leave.signal });
    leave.abort();
    await expect(answers).rejects.toThrow("aborted");
    await running.expectNothingLeft();
    expect((await statsOf(running.gateway, running.prefill)).computedPromptTokens).toBeLessThan(3000);
  });
});

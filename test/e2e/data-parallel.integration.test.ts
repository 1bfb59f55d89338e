import { execFileSync } from "node:child_process";
import { afterEach, expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/index.js";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { ENDPOINT, silent } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { collect, events, postJson, readAnswer, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import {
  isAlive,
  killAll,
  MODEL,
  meshOf,
  runStator,
  STATOR,
  StatorProcess,
  spawnUp,
} from "../support/stator-process.js";

afterEach(killAll);

const rankOf = (response) => Number(/rank=(\d+)/.exec(response.headers.get("x-stator-route"))[1]);

test("ranks serve as one worker, each with its own cache, and losing one leaves the others serving", async () => {
  const up = await spawnUp(["--engine=sim", "--workers=1", "--data-parallel-size=3", "--prefix-pull=never"]);
  const worker = async () => (await meshOf(up)).instances;
  await expect
    .poll(worker)
    .toMatchObject([{ role: "worker", ranks: range(3).map((rank) => ({ rank, state: "ready" })) }]);
  const [{ id, ranks }] = await worker();
  const send = (group: number, fields = {}) =>
    postJson(`${up.url}/v1/completions`, {
      prompt: range(100, 1000 * group),
      max_tokens: 2,
      temperature: 0,
      ...fields,
    });

  const homes = [];
  for (const group of range(3)) homes.push(rankOf(await send(group)));
  expect([...homes].sort()).toEqual([0, 1, 2]);
  for (const group of [2, 0, 0, 1]) {
    const response = await send(group);
    const cached = (await response.json()).usage.prompt_tokens_details.cached_tokens;
    expect([response.headers.get("x-stator-worker"), rankOf(response), cached]).toEqual([id, homes[group], 96]);
  }

  const textOf = async (response) => (await collect(events(response))).map(({ choices }) => choices[0].text).join("");
  const running = await send(7, { max_tokens: 200, stream: true, worker_id: ranks[0].id });
  expect(rankOf(running)).toBe(0);
  process.kill(ranks[0].pid, "SIGKILL");
  expect(await textOf(running)).toBe(await textOf(await send(7, { max_tokens: 200, stream: true })));
  await expect.poll(async () => (await worker())[0].ranks.filter((rank) => rank.id !== ranks[0].id)).toHaveLength(3);

  const mesh = connect({ join: up.meshAddress, logger: silent });
  onTestFinished(() => mesh.close());
  expect(await mesh.client(ENDPOINT).waitForInstances()).toMatchObject([{ id }]);
  expect(
    (await readAnswer(mesh.client(ENDPOINT).direct(id, { input: tokenInput([5]), maxTokens: 3 }))).tokens,
  ).toHaveLength(3);

  await up.kill("SIGKILL");
  await expect.poll(() => ranks.map(({ pid }) => pid).filter(isAlive)).toEqual([]);
});

test("draining the head waits for its ranks' answers, for as long as it was told to", async () => {
  const up = await spawnUp(["--engine=sim", "--workers=1", "--data-parallel-size=2", "--drain-timeout=0"]);
  const [{ id }] = (await meshOf(up)).instances;
  const running = await postJson(`${up.url}/v1/completions`, { prompt: "Hi", max_tokens: 800, stream: true });
  expect((await runStator(["drain", id, "--url", up.url, "--timeout=60"])).code).toBe(0);
  expect((await meshOf(up)).gateways[0].activeRequests).toBe(0);
  expect(await running.text()).toMatch(/"finish_reason":"length"/);
});

test.each([
  [
    ["--data-parallel-size=2", "--data-parallel-start-rank=2"],
    "--data-parallel-start-rank must be below --data-parallel-size, 2, got 2",
  ],
  [
    ["--data-parallel-size=2", "--data-parallel-size-local=3"],
    "--data-parallel-size-local must be from 0 to the 2 ranks that are left, got 3",
  ],
  [["--data-parallel-size=2", "--data-parallel-size-local=1"], "--data-parallel-address is required"],
])("stator worker %j exits with a message", async (args, message) => {
  expect(await runStator(["worker", ...args])).toMatchObject({ code: 1, output: expect.stringContaining(message) });
});

const canMakeNamespaces = process.getuid?.() === 0 && !lacks("ip");
if (!canMakeNamespaces)
  process.stderr.write("\nSKIPPING ranks on two hosts: network namespaces need root and iproute2\n");

/** Two network namespaces on one cable, with no other way out. Gives the way to run a program in each. */
function twoHosts() {
  const ip = (line: string) => execFileSync("ip", line.split(" "));
  const names = ["a", "b"].map((letter) => `stator-test-${process.pid}-${letter}`);
  for (const name of names) {
    ip(`netns add ${name}`);
    onTestFinished(() => void ip(`netns delete ${name}`));
  }
  ip(`link add cable netns ${names[0]} type veth peer name cable netns ${names[1]}`);
  return names.map((name, index) => {
    for (const line of [`address add 10.77.0.${index + 1}/24 dev cable`, "link set cable up", "link set lo up"])
      ip(`-n ${name} ${line}`);
    const env = { STATOR_JOIN_TOKEN: "a-token-for-two-hosts" };
    return (...args) =>
      new StatorProcess(args, { env, command: ["ip", "netns", "exec", name, process.execPath, STATOR] });
  });
}

test.runIf(canMakeNamespaces || process.env.CI)(
  "ranks on two hosts join by a handshake and serve as one worker",
  async () => {
    const [onHead, onOther] = twoHosts();
    const { directory } = await openCheckpoint(MODEL, { weights: false });
    const flags = [
      "worker",
      "--engine=sim",
      "--model",
      directory,
      "--host=0.0.0.0",
      "--data-parallel-size=2",
      "--data-parallel-size-local=1",
      "--data-parallel-address=10.77.0.1",
    ];
    const printed = async (...args) => {
      const command = onHead(...args);
      await command.exited;
      return command.stdout;
    };
    const instances = async () => JSON.parse((await printed("status", "--json")) || "{}").instances;

    onHead("gateway", "--router=round-robin");
    const head = onHead(...flags, "--join=127.0.0.1:7000");
    await head.waitFor(/serves/);
    const refused = onOther(...flags, "--data-parallel-start-rank=1", "--block-size=32");
    await refused.waitFor(/the block size of rank 1 must be the others' 16, got 32/);
    await refused.kill("SIGTERM");

    const headless = onOther(...flags, "--data-parallel-start-rank=1");
    const addresses = [1, 2].map((host) => ({ state: "ready", address: expect.stringContaining(`10.77.0.${host}:`) }));
    await expect.poll(instances, { timeout: 60_000 }).toMatchObject([{ ranks: addresses }]);
    const answers = [
      await printed("chat", "--temperature=0", "--max-tokens=5", "Hi"),
      await printed("chat", "--temperature=0", "--max-tokens=5", "Hi"),
    ];
    expect(answers[0].length).toBeGreaterThan(5);
    expect(answers[1]).toBe(answers[0]);
    const [{ ranks }] = await instances();
    expect(ranks.map(({ stats }) => stats.computedPromptTokens > 0)).toEqual([true, true]);

    const exits = await Promise.all([head.kill("SIGTERM"), headless.exited]);
    expect(exits.map(({ code }) => code)).toEqual([0, 0]);
  },
);

import { afterEach, describe, expect, onTestFinished, test } from "vitest";
import { GatewayClient } from "../../src/index.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { ConsulAgent, freePorts } from "../support/consul.js";
import { writeFamilyCheckpoint } from "../support/family-checkpoint.js";
import { writeAdapter } from "../support/peft-adapter.js";
import { lacks } from "../support/programs.js";
import { chatInput, postJson, readAnswer } from "../support/requests.js";
import { faultIn, record } from "../support/schemas.js";
import { killAll, readyWorkers } from "../support/stator-process.js";
import { type Build, RELEASES, TODAY } from "./support/builds.js";

const QUESTION = "Tell me a long story about a lighthouse.";
/** So long that it is still running whenever a test acts on it. No test reads it to its end. */
const STORY = { input: chatInput(QUESTION), maxTokens: 4000, ignoreEos: true, sampling: { temperature: 1, seed: 42n } };
const TOKENS_FROM_EACH = 8;

afterEach(killAll);

function clientOf(gateway): GatewayClient {
  const client = new GatewayClient(gateway.address);
  onTestFinished(() => client.close());
  return client;
}

async function untilReady(server, workers) {
  const ids = async () => (await readyWorkers(server)).map(({ id }) => id).sort();
  await expect.poll(ids).toEqual(workers.map(({ id }) => id).sort());
}

async function chatWith(gateway, worker): Promise<string> {
  const body = { messages: [{ role: "user", content: QUESTION }], max_tokens: TOKENS_FROM_EACH, temperature: 0 };
  const headers = { "x-stator-worker": worker.id };
  const response = await postJson(`${gateway.url}/v1/chat/completions`, body, { headers });
  expect([response.status, response.headers.get("x-stator-worker")]).toEqual([200, worker.id]);
  return (await response.json()).choices[0].message.content;
}

/** Kills `victim` in the middle of an answer, which `survivor` must continue just as it would have written it alone. */
async function expectFailover(gateway, victim, survivor) {
  await untilReady(gateway, [victim, survivor]);
  const client = clientOf(gateway);
  const tokensBy = new Map<string, number[]>();
  let current: number[];
  let text = "";
  for await (const output of client.generate({ ...STORY, workerId: victim.id })) {
    if (output.route) {
      current = [];
      tokensBy.set(output.route.workerId, current);
    }
    text += output.text;
    if (current.push(...output.tokenIds) < TOKENS_FROM_EACH) continue;
    if (tokensBy.size > 1) break;
    await victim.kill();
  }
  expect([...tokensBy.keys()]).toEqual([victim.id, survivor.id]);
  const tokens = [...tokensBy.values()].flat();
  expect(await readAnswer(client.generate({ ...STORY, maxTokens: tokens.length }))).toMatchObject({ tokens, text });
}

async function expectWorkersToMix(gateway, release: Build, discovery: string) {
  const [released, today] = await Promise.all([release.worker([discovery]), TODAY.worker([discovery])]);
  await untilReady(gateway, [released, today]);
  expect(await chatWith(gateway, today)).toBe(await chatWith(gateway, released));
  await expectFailover(gateway, released, today);
  await expectFailover(gateway, today, await release.worker([discovery]));
}

async function metric(server, name: string): Promise<number> {
  const text = await (await fetch(`${server.url}/metrics`)).text();
  return Number(new RegExp(`^${name}\\b.* (\\S+)$`, "m").exec(text)?.[1]);
}

describe.each(RELEASES)("beside $name,", (release) => {
  test("a released worker calls a tool that is not strict, with keywords that it refuses", async () => {
    const gateway = await TODAY.gateway();
    await untilReady(gateway, [await release.worker([`--join=${gateway.meshAddress}`])]);
    const code = { type: "string", pattern: "^[A-Z]{3}$" };
    const minutes = { type: "integer", minimum: 100, maximum: 200 };
    const parameters = record({ code, minutes: { ...minutes, multipleOf: 15 } });
    const response = await postJson(`${gateway.url}/v1/chat/completions`, {
      messages: [{ role: "user", content: QUESTION }],
      tools: [{ type: "function", function: { name: "book", parameters } }],
      tool_choice: "required",
      parallel_tool_calls: false,
    });
    const [call] = (await response.json()).choices[0].message.tool_calls;
    expect(faultIn(call.function.arguments, record({ code, minutes }))).toBeUndefined();
  });

  test("neither its gateway nor its worker answers an adapter's request with the base", async () => {
    const folder = scratchFolder();
    const { directory } = await writeFamilyCheckpoint(`${folder}/base`, "llama-linear", {
      config: { rope_scaling: null },
    });
    const [gateway, released] = await Promise.all([TODAY.gateway(), release.gateway()]);
    const worker = (build, { meshAddress }, ...flags) =>
      build.worker([`--join=${meshAddress}`, `--model=${directory}`, ...flags]);
    const lora = `--lora=tuned=${writeAdapter(`${folder}/tuned`, "all-linear")}`;
    const workers = await Promise.all([
      worker(release, gateway),
      worker(TODAY, gateway, lora),
      worker(TODAY, released, lora),
    ]);
    await Promise.all([untilReady(gateway, workers.slice(0, 2)), untilReady(released, workers.slice(2))]);
    const ask = async ({ url }, model, headers = {}) => {
      const response = await postJson(`${url}/v1/completions`, { model, prompt: [1, 2], max_tokens: 1 }, { headers });
      return response.headers.get("x-stator-worker") ?? response.status;
    };
    for (let turn = 0; turn < 4; turn++) expect(await ask(gateway, "tuned")).toBe(workers[1].id);
    expect(await ask(gateway, "tuned", { "x-stator-worker": workers[0].id })).toBe(400);
    expect([await ask(released, "tuned"), await ask(released, "base")]).toEqual([404, workers[2].id]);
  });

  describe.each([
    ["the released gateway", release, TODAY],
    ["today's gateway", TODAY, release],
  ])("%s", (_, own, other) => {
    test("serves through the workers of both builds by --join, and fails over each way", async () => {
      const gateway = await own.gateway();
      await expectWorkersToMix(gateway, release, `--join=${gateway.meshAddress}`);
    });

    test.skipIf(lacks("consul"))("does the same on Consul", async () => {
      const agent = await ConsulAgent.onLoopback();
      onTestFinished(() => agent.kill());
      const consul = `--consul=${(await agent.start()).url}`;
      await expectWorkersToMix(await own.gateway([consul]), release, consul);
    });

    test("takes its routes from the other build's router", async () => {
      const [routerPort] = await freePorts(1);
      const gateway = await own.gateway([`--remote-router=127.0.0.1:${routerPort}`]);
      const join = `--join=${gateway.meshAddress}`;
      const [router, worker] = await Promise.all([
        other.router([join, `--mesh-port=${routerPort}`]),
        own.worker([join]),
      ]);
      for (const server of [gateway, router]) await untilReady(server, [worker]);
      const client = clientOf(gateway);
      const fallbacks = () => metric(gateway, "stator_router_fallbacks_total");
      const bookings = () => metric(router, "stator_router_bookings");

      // A gateway routes by itself while its router is not yet connected or is slow, so this may take several tries.
      const routeOne = async () => {
        const before = await fallbacks();
        for await (const _ of client.generate(STORY)) {
          return { fallbacks: (await fallbacks()) - before, bookings: await bookings() };
        }
      };
      await expect.poll(routeOne).toEqual({ fallbacks: 0, bookings: 1 });
      await expect.poll(bookings).toBe(0);
    });
  });
});

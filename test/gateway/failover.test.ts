import { afterEach, beforeEach, expect, test } from "vitest";
import { Code, GatewayClient, ModelInput, StatorError } from "../../src/index.js";
import { LocalMesh } from "../support/local-mesh.js";
import { chatInput, postJson, readAnswer } from "../support/requests.js";
import { reciting, spell, tokenizer } from "../support/scripted-model.js";

let local: LocalMesh;
let clients: GatewayClient[];
beforeEach(() => {
  local = new LocalMesh();
  clients = [];
});
afterEach(async () => {
  for (const client of clients) client.close();
  await local.close();
});

function clientOf(...gateways) {
  clients.push(new GatewayClient(gateways.map(({ address }) => address)));
  return clients.at(-1);
}

const input = chatInput("Hi");
const handOver = new StatorError(Code.Unavailable, "handing over");
const crash = new Error("segfault");

test("half a character and half a stop string survive a move after every single token", async () => {
  const script = [...(await tokenizer.encodeText("안녕 😀 ")), ...(await spell("STOMP STOP never"))];
  for (const _ of [1, 2]) await local.custom(reciting(() => script, { failAfter: 1, error: handOver }));
  const answer = await readAnswer(clientOf(await local.gateway()).generate({ input, stop: ["STOP"] }));
  const length = script.length - " never".length;
  expect(answer).toMatchObject({
    text: "안녕 😀 STOMP ",
    finish: { stopString: "STOP", usage: { completionTokens: length } },
  });
  expect(answer.workers).toHaveLength(length);
});

test("a request that ends every worker it meets is given up after the limit, and SDKs are told not to retry", async () => {
  let attempts = 0;
  const fails = () => {
    attempts++;
    throw crash;
  };
  for (let count = 0; count < 6; count++) await local.custom(fails);
  const { url } = await local.gateway({ maxFailovers: 2 });
  const response = await postJson(`${url}/v1/completions`, { prompt: "poison" });
  expect([response.status, response.headers.get("x-should-retry"), attempts]).toEqual([500, "false", 3]);
  expect((await response.json()).error.message).toBe(
    "the request failed on 3 workers, past the limit of 2 failovers: segfault",
  );
});

test("a worker's verdict that a request is bad is final", async () => {
  let attempts = 0;
  const refuses = () => {
    attempts++;
    throw new StatorError(Code.InvalidArgument, "no");
  };
  for (const _ of [1, 2]) await local.custom(refuses);
  await expect(readAnswer(clientOf(await local.gateway()).generate({ input }))).rejects.toMatchObject({
    code: Code.InvalidArgument,
  });
  expect(attempts).toBe(1);
});

test("an answer waits for a worker with its own fingerprint, and never takes another's", async () => {
  const [original, impostor] = await Promise.all([spell("abcdef"), spell("UVWXYZ")]);
  const first = await local.custom(
    async function* (_, { signal }) {
      yield { tokenIds: original.slice(0, 3) };
      await new Promise((resolve) => signal.addEventListener("abort", resolve));
    },
    { fingerprint: "one" },
  );
  const gateway = await local.gateway();
  const answer = await readAnswer(clientOf(gateway).generate({ input }), async (_, count) => {
    if (count !== 3) return;
    await local.custom(
      reciting(() => impostor),
      { fingerprint: "two" },
    );
    await first.drain(0);
    expect((await readAnswer(clientOf(gateway).generate({ input }))).text).toBe("UVWXYZ");
    await local.custom(
      reciting(() => original),
      { fingerprint: "one" },
    );
  });
  expect(answer.text).toBe("abcdef");
});

test("an answer that has not begun may go to another fingerprint", async () => {
  const gateway = await local.gateway();
  const script = await spell("ok");
  const stuck = await local.custom(
    async function* (_, { signal }) {
      await new Promise((resolve) => signal.addEventListener("abort", resolve));
      yield {};
    },
    { fingerprint: "old" },
  );
  const answer = readAnswer(clientOf(gateway).generate({ input }));
  await expect.poll(() => stuck.requests.size).toBe(1);
  await local.custom(
    reciting(() => script),
    { fingerprint: "new" },
  );
  await stuck.drain(0);
  expect((await answer).text).toBe("ok");
});

test("with no worker to go on, the answer fails after the failover timeout", async () => {
  const worker = await local.worker();
  const { url } = await local.gateway({ failoverTimeout: 0.2 });
  const response = await postJson(`${url}/v1/completions`, { prompt: "Hi", stream: true });
  await worker.drain(0);
  expect(await response.text()).toMatch(
    /data: \{"error":\{"message":"no worker took the request within 200 ms[^\n]*\n\n$/,
  );
});

test("a text worker's request moves before its first output, and fails rather than repeat itself after", async () => {
  const card = { input: ModelInput.TEXT };
  let calls = 0;
  const flaky = async function* () {
    if (calls++ > 0) yield { text: "once" };
    throw crash;
  };
  for (const _ of [1, 2, 3]) await local.custom(flaky, card);
  const seen = [];
  await expect(
    readAnswer(clientOf(await local.gateway()).generate({ input }), ({ text }) => seen.push(text)),
  ).rejects.toThrow("segfault");
  expect([seen, calls]).toEqual([["once"], 2]);
});

test("the library's client goes on at another gateway, with the same text and usage", async () => {
  await local.worker({ simSpeedup: 2 });
  const gateways = [await local.gateway(), await local.gateway()];
  const client = clientOf(...gateways);
  const request = { input, maxTokens: 300, sampling: { seed: 3n } };
  const moved = await readAnswer(client.generate(request), (_, count) => {
    if (count === 5) void gateways.find(({ service }) => service.requests.size > 0).service.drain(0);
  });
  expect(moved.workers).toHaveLength(2);
  expect(moved.finish.usage).toMatchObject({ completionTokens: 300, cachedTokens: 0 });
  expect(moved.text).toBe((await readAnswer(client.generate(request))).text);
});

test("the failover limit holds across fingerprints", async () => {
  let attempts = 0;
  const gateway = await local.gateway({ maxFailovers: 1 });
  for (const fingerprint of ["a", "b", "c", "d"]) {
    const isGone = () =>
      gateway.catalog.pools.some(({ card, ready }) => card.fingerprint === fingerprint && ready.length === 0);
    const dies = async function* () {
      attempts++;
      service.health.serving = false;
      await gateway.catalog.changes.until(isGone);
      yield { error: { code: Code.Internal } };
    };
    const service = await local.custom(dies, { fingerprint });
  }
  await expect(readAnswer(clientOf(gateway).generate({ input }))).rejects.toMatchObject({ code: Code.Aborted });
  expect(attempts).toBe(2);
});

test("an answer that fills one worker's context goes on where there is room, and a pinned prompt must fit its worker", async () => {
  const [small, large] = [
    await local.worker({ contextLength: 64, simSpeedup: 20 }),
    await local.worker({ simSpeedup: 20 }),
  ];
  const client = clientOf(await local.gateway({ router: "round-robin" }));
  const request = { input, maxTokens: 60, sampling: { temperature: 0 } };
  const answers = [await readAnswer(client.generate(request)), await readAnswer(client.generate(request))];
  expect(answers.map(({ workers }) => workers)).toContainEqual([small.id, large.id]);
  expect([answers[0].tokens.length, answers[0].text]).toEqual([60, answers[1].text]);
  const tooLong = { input: chatInput("word ".repeat(100)), workerId: small.id };
  await expect(readAnswer(client.generate(tooLong))).rejects.toThrow("must fit in a context of 64");
});

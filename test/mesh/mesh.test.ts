import { afterEach, beforeEach, expect, test } from "vitest";
import { Code, connect, FinishReason, type Mesh } from "../../src/index.js";
import { silent } from "../support/local-mesh.js";
import { collect, readAnswer, textInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";

const ENDPOINT = "dyn://shop.echo.generate";
const request = { input: textInput("ping") };
let mesh: Mesh;
beforeEach(() => {
  mesh = connect({ logger: silent });
});
afterEach(() => mesh.close());

const serveAs = (id: string, endpoint = ENDPOINT) =>
  mesh.serve(
    endpoint,
    async function* () {
      yield { text: id };
    },
    { id },
  );

test("a client waits for instances, then calls them in turn, at random or by id", async () => {
  const client = mesh.client("shop.echo.generate");
  const waiting = client.waitForInstances(2);
  await Promise.all([
    serveAs("a"),
    serveAs("b"),
    serveAs("other-endpoint", "shop.echo.embed"),
    serveAs("other-namespace", "lab.echo.generate"),
  ]);
  expect((await waiting).map(({ id }) => id).sort()).toEqual(["a", "b"]);
  const servers = async (call, count) => {
    const answers = await Promise.all(range(count).map(() => readAnswer(call())));
    return answers
      .map(({ text }) => text)
      .sort()
      .join("");
  };
  expect(await servers(() => client.roundRobin(request), 4)).toBe("aabb");
  expect(await servers(() => client.direct("b", request), 3)).toBe("bbb");
  expect(await servers(() => client.random(request), 60)).toMatch(/^a+b+$/);
  await expect(collect(client.direct("c", request))).rejects.toThrow(
    'dyn://shop.echo.generate has no ready instance "c"',
  );
});

test("waiting for instances can time out", async () => {
  await expect(mesh.client(ENDPOINT).waitForInstances(1, { timeoutMs: 10 })).rejects.toMatchObject({
    code: Code.DeadlineExceeded,
  });
});

test("a malformed endpoint or card is refused at once", async () => {
  await expect(serveAs("a", "dyn://echo.generate")).rejects.toThrow(
    "must have the form dyn://namespace.component.endpoint",
  );
  await expect(mesh.serve(ENDPOINT, async function* () {}, { model: { name: "m" } })).rejects.toThrow(
    "card.context_length must be at least 2",
  );
});

/** Says one word, then waits to be released or aborted. */
async function serveSlowly() {
  let release: (value?: unknown) => void;
  const signals: AbortSignal[] = [];
  const service = await mesh.serve(ENDPOINT, async function* (_, { signal }) {
    signals.push(signal);
    yield { text: "first" };
    await new Promise((resolve) => {
      release = resolve;
    });
    yield { text: " last" };
  });
  const client = mesh.client(ENDPOINT);
  await client.waitForInstances();
  return { service, client, signals, release: () => release() };
}

test("leaving the loop aborts the handler's signal", async () => {
  const { client, signals, service } = await serveSlowly();
  for await (const _ of client.roundRobin(request)) break;
  await expect.poll(() => signals[0].aborted).toBe(true);
  expect(service.requests.size).toBe(0);
});

test("a draining service leaves discovery at once and finishes what runs", async () => {
  const { client, service, release } = await serveSlowly();
  const answer = await readAnswer(client.roundRobin(request), async ({ text }) => {
    if (text !== "first") return;
    void service.drain();
    await expect.poll(() => client.instances).toEqual([]);
    expect(() => service.requests.begin()).toThrow("is draining");
    release();
  });
  expect(answer).toMatchObject({ text: "first last", finish: { reason: FinishReason.STOP } });
  await service.closed;
});

test("at the drain deadline a request ends as UNAVAILABLE, even if its handler ignores the signal", async () => {
  const { client, service } = await serveSlowly();
  await expect(readAnswer(client.roundRobin(request), () => void service.drain(10))).rejects.toMatchObject({
    code: Code.Unavailable,
  });
});

test("a request or an output that cannot be serialised fails alone", async () => {
  let release: (value?: unknown) => void;
  await mesh.serve(ENDPOINT, async function* ({ input }) {
    yield input.value === "ping" ? { text: "first" } : { finish: { usage: { promptTokens: 1.5 } } };
    await new Promise((resolve) => {
      release = resolve;
    });
  });
  const client = mesh.client(ENDPOINT);
  await client.waitForInstances();
  const bystander = await readAnswer(client.roundRobin(request), async ({ finish }) => {
    if (finish) return;
    await expect(collect(client.roundRobin({ ...request, maxTokens: -1 }))).rejects.toMatchObject({
      code: Code.InvalidArgument,
    });
    await expect(collect(client.roundRobin({ input: textInput("bad") }))).rejects.toThrow("the Output is not valid");
    release();
  });
  expect(bystander.text).toBe("first");
});

import { EventEmitter, once } from "node:events";
import { connect } from "node:net";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { dialectRoutes } from "../../src/api/dialects.js";
import { errorBody } from "../../src/api/openai/error-body.js";
import { Code } from "../../src/common/stator-error.js";
import { FinishReason } from "../../src/gen/stator/v1/generate_pb.js";
import { IDLE_CONNECTION_MS, IdleConnections } from "../../src/http/connections.js";
import { PublicServer } from "../../src/http/public-server.js";
import { createHttpRouter } from "../../src/http/router.js";
import { IDLE_STREAM_MS } from "../../src/http/rpc-input.js";
import { MAX_SILENCE_MS, MAX_UPLOAD_MS, UploadBudget, uploads } from "../../src/http/uploads.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";
import { GenerateServer } from "../../src/rpc/generate/server.js";
import { silent } from "../support/local-mesh.js";
import * as worst from "../support/worst-bodies.js";

const { GENERATE, emptyMessages, field, gzipped, overHttp1, overHttp2, rpc, startOf, withSession } = worst;
const MIB = 2 ** 20;

// This process's awake time, which passes only when a test says so.
const clock = vi.hoisted(() => ({ now: 0, timers: new Set() }));
vi.mock("../../src/common/awake-timer.js", () => ({
  awakeNow: () => clock.now,
  setAwakeTimeout(callback, ms) {
    const timer = { callback, dueAt: clock.now + ms, clear: () => clock.timers.delete(timer) };
    timer.refresh = () => {
      timer.dueAt = clock.now + ms;
    };
    clock.timers.add(timer);
    return timer;
  },
}));

function pass(ms) {
  clock.now += ms;
  for (const timer of [...clock.timers]) if (timer.dueAt <= clock.now && clock.timers.delete(timer)) timer.callback();
}

const soon = (check) => vi.waitFor(check, { timeout: 15_000, interval: 5 });
const completion = (fields = {}) => ({
  path: "/v1/completions",
  body: Buffer.from(JSON.stringify({ prompt: "Hi", ...fields })),
});
const hello = startOf(field(4, "Hi"));

/** A public port whose answers wait for `gate`. */
async function openPort({ gate = Promise.resolve(), memoryBytes = 2 ** 30, text = "Hi" } = {}) {
  const requests = new ActiveRequests("the stub", 10, memoryBytes);
  const starts = [];
  async function* generate(start) {
    starts.push(start);
    await gate;
    yield { text, finish: { reason: FinishReason.STOP } };
  }
  const routes = createHttpRouter(dialectRoutes({ generate, requests, models: () => [] }), errorBody, silent);
  const server = new PublicServer([new GenerateServer(generate, requests, silent).binding], routes, silent);
  const port = await server.listen("127.0.0.1", 0);
  onTestFinished(() => void server.close());
  return { address: `127.0.0.1:${port}`, port, requests, starts };
}

afterEach(() => soon(() => expect(uploads.used).toBe(0)));

describe("the upload budget", () => {
  const refusalOf = (upload) => {
    try {
      upload.throwIfRefused();
    } catch ({ code }) {
      return code;
    }
  };

  test("makes room by refusing the slowest large upload, and spares a small one", () => {
    const budget = new UploadBudget(10 * MIB);
    const [small, slow] = [budget.begin(), budget.begin()];
    slow.grow(4 * MIB);
    pass(5000);
    const [quick, next] = [budget.begin(), budget.begin()];
    quick.grow(5 * MIB);
    next.grow(2 * MIB);
    const all = [small, slow, quick, next];
    expect(all.map(refusalOf)).toEqual([undefined, Code.ResourceExhausted, undefined, undefined]);
    for (const upload of all) upload.end();
    expect(budget.used).toBe(0);
  });

  test("does not let many small stalled uploads keep a large one out", () => {
    const budget = new UploadBudget(10 * MIB);
    const stalled = Array.from({ length: 2000 }, () => budget.begin());
    pass(1000);
    const large = budget.begin();
    large.grow(4 * MIB);
    expect([refusalOf(stalled[0]), refusalOf(large), budget.used <= 10 * MIB]).toEqual([
      Code.ResourceExhausted,
      undefined,
      true,
    ]);
  });

  test("ends a trickle, but no upload that waits for this process", () => {
    const budget = new UploadBudget(MIB);
    const [trickle, heldBack] = [budget.begin(), budget.begin()];
    trickle.onRefused = () => {};
    clock.now += MAX_UPLOAD_MS + 1;
    trickle.grow(1);
    expect([trickle.lateness.message, heldBack.lateness]).toEqual([expect.stringContaining("300000 ms"), undefined]);
  });
});

describe.each([
  ["HTTP/1.1", overHttp1, ["grpc-web", "connect"]],
  [
    "HTTP/2",
    (address, sent) => withSession(address, (session) => overHttp2(session, sent)),
    ["grpc", "grpc-web", "connect"],
  ],
])("on %s", (_, send, protocols) => {
  const many = `[${Array(2 ** 18).fill("{}")}]`;
  const formats = protocols.flatMap((protocol) => [undefined, "gzip", "br"].map((encoding) => [protocol, encoding]));

  test.each(formats)("%s, compressed by %s, is counted before it is parsed", async (protocol, encoding) => {
    const { address, starts } = await openPort();
    const refusal = { status: 400, text: expect.stringContaining("the message must have at most 262144 keys") };
    const json = (message) => rpc(`${protocol}+json`, message, encoding);
    expect(await send(address, rpc(`${protocol}+proto`, emptyMessages(2 ** 18), encoding))).toEqual(refusal);
    expect(await send(address, json(`{"other":${many}}`))).toEqual(refusal);
    const text = "é".repeat(200_000);
    await send(address, rpc(`${protocol}+proto`, startOf(field(4, text)), encoding));
    await send(address, json(JSON.stringify({ start: { text } })));
    expect(starts.map(({ input }) => input.value === text)).toEqual([true, true]);
  });

  test("so is a JSON body", async () => {
    const { address } = await openPort();
    const { status, text } = await send(address, gzipped(completion({ metadata: JSON.parse(many) })));
    expect([status, text]).toEqual([400, expect.stringContaining("the body must have at most 262144 keys")]);
  });
});

test("stalled uploads take no place, and each protocol's times out and is closed", async () => {
  const { address, port } = await openPort();
  const half = ({ body, ...sent }) => ({ ...sent, body: body.subarray(0, -1) });
  const kinds = [
    completion(),
    rpc("grpc", hello),
    rpc("grpc", hello, undefined, GENERATE),
    rpc("connect+proto", hello),
  ];
  const socket = connect(port, "127.0.0.1").setEncoding("utf8");
  onTestFinished(() => socket.destroy());
  socket.write("POST /v1/completions HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{");
  await soon(() => expect(uploads.used).toBeGreaterThan(0));
  await withSession(address, async (session) => {
    const replies = Array.from({ length: 48 }, (_, index) => overHttp2(session, half(kinds[index % 4]), true));
    await soon(() => expect(uploads.used).toBeGreaterThan(49 * 12 * 1024));
    expect((await overHttp1(address, completion())).status).toBe(200);
    pass(MAX_SILENCE_MS + 1);
    const refusal = { status: 408, text: expect.stringContaining("must not pause for over 30000 ms") };
    expect(await Promise.all(replies)).toEqual(Array(48).fill(refusal));
    expect((await once(socket, "data"))[0]).toContain("408");
    // The connections become idle only once the server has closed those streams.
    await soon(() => {
      pass(IDLE_CONNECTION_MS);
      expect([session.destroyed, socket.destroyed]).toEqual([true, true]);
    });
  });
});

test("a stream and its connection are not idle while an answer is awaited, and are afterwards", async () => {
  let finish;
  const gate = new Promise((resolve) => {
    finish = resolve;
  });
  const { address, starts, requests } = await openPort({ gate });
  await withSession(address, async (session) => {
    // So large that a filler follows it, which must give no output.
    const large = startOf(field(4, "a".repeat(100_000)));
    const stream = overHttp2(session, rpc("grpc", large, undefined, GENERATE), true);
    const plain = overHttp1(address, completion());
    await soon(() => expect(starts).toHaveLength(2));
    for (let round = 0; round < 3; round++) pass(IDLE_STREAM_MS);
    finish();
    expect((await plain).status).toBe(200);
    await soon(() => expect(requests.size).toBe(0));
    pass(IDLE_STREAM_MS);
    const { status, text } = await stream;
    expect([status, text.includes("Hi"), text.includes("command")]).toEqual([200, true, false]);
  });
});

test("past the bound on idle connections the longest idle is closed, and never one that awaits a response", () => {
  const idle = new IdleConnections(2);
  const closed = [];
  const open = (name) => {
    const socket = Object.assign(new EventEmitter(), { destroy: () => closed.push(name) && socket.emit("close") });
    idle.watch(socket);
    return socket;
  };
  const response = new EventEmitter();
  idle.count({ socket: open("busy") }, response);
  for (const name of ["a", "b", "c"]) open(name);
  expect(closed).toEqual(["a"]);
  response.emit("close");
  open("d");
  expect(closed).toEqual(["a", "b", "c"]);
});

test("a response that is gathered counts against memory, and a long one comes whole", async () => {
  const text = "a".repeat(600_000);
  const { address } = await openPort({ text, memoryBytes: 12 * MIB });
  const post = (n) => fetch(`http://${address}/v1/completions`, { method: "POST", body: completion({ n }).body });
  expect((await (await post(4)).json()).choices.map((choice) => choice.text === text)).toEqual(Array(4).fill(true));
  expect((await (await post(5)).json()).error.message).toMatch(/its response must take at most \d+ bytes/);
});

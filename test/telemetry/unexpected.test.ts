import { createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { dialectRoutes } from "../../src/api/dialects.js";
import { errorBody } from "../../src/api/openai/error-body.js";
import { Code, invalid, StatorError } from "../../src/common/stator-error.js";
import { Health } from "../../src/gen/health/v1/health_pb.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { PublicServer } from "../../src/http/public-server.js";
import { createHttpRouter, getJson } from "../../src/http/router.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";
import { GenerateServer } from "../../src/rpc/generate/server.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { GrpcServer } from "../../src/rpc/grpc-server.js";
import { bind } from "../../src/rpc/service-binding.js";
import { createLogger } from "../../src/telemetry/logger.js";
import { logUnexpected } from "../../src/telemetry/unexpected.js";
import { collect, postJson, textInput } from "../support/requests.js";

function throwBug() {
  throw new TypeError("a bug");
}

function throwBadInput() {
  throw invalid("top_p", "must be at most 1", 3);
}

/** Both kinds of port, on which every handler calls `fail`. An answer to "late" gives some text first. */
async function openPorts(fail) {
  const logger = { error: vi.fn() };
  const requests = new ActiveRequests("the server", 10);
  async function* generate({ input }) {
    if (input.value === "late") yield { text: "Hi" };
    fail();
  }
  async function* watch() {
    yield {};
    fail();
  }
  const bindings = [
    new GenerateServer(generate, requests, logger).binding,
    bind(Health, { check: fail, list: fail, watch }),
  ];
  const routes = { ...dialectRoutes({ generate, requests, models: () => [] }), "/state": getJson(fail) };
  const publicServer = new PublicServer(bindings, createHttpRouter(routes, errorBody, logger), logger);
  const meshServer = new GrpcServer(bindings, logger);
  const url = `http://127.0.0.1:${await publicServer.listen("127.0.0.1", 0)}`;
  const channel = new GrpcChannel(`127.0.0.1:${await meshServer.listen("127.0.0.1", 0)}`);
  onTestFinished(() => {
    channel.close();
    void publicServer.close();
    void meshServer.close();
  });
  const transport = createConnectTransport({ baseUrl: url, httpVersion: "1.1" });
  const clients = { Connect: (service) => createClient(service, transport), "grpc-js": channel.client.bind(channel) };
  return { url, clients, logged: logger.error.mock.calls };
}

const CALLS = {
  "a unary handler": (client) => client(Health).check({}),
  "a streaming handler": (client) => collect(client(Health).watch({})),
  "a Generate handler": (client) => collect(client(GenerateService).generateOne({ start: { input: textInput("Hi") } })),
};

describe.each([
  ["a bug is logged once", throwBug, Code.Internal, 500, [expect.stringMatching(/^TypeError: a bug\n.*throwBug/)]],
  ["bad input is not logged", throwBadInput, Code.InvalidArgument, 400, []],
])("%s", (_, fail, code, status, stacks) => {
  const stacksIn = (logged) => logged.map(([{ stack }]) => stack);

  for (const protocol of ["Connect", "grpc-js"]) {
    test.each(Object.entries(CALLS))(`from %s on ${protocol}`, async (_, call) => {
      const { clients, logged } = await openPorts(fail);
      await expect(call(clients[protocol])).rejects.toMatchObject({ code });
      expect(stacksIn(logged)).toEqual(stacks);
    });
  }

  test.each([
    ["a plain route", (url) => fetch(`${url}/state`)],
    ["a whole answer", (url) => postJson(`${url}/v1/completions`, { prompt: "Hi" })],
    ["both of two choices", (url) => postJson(`${url}/v1/completions`, { prompt: "Hi", n: 2, stream: true })],
  ])("from %s", async (_, send) => {
    const { url, logged } = await openPorts(fail);
    expect((await send(url)).status).toBe(status);
    expect(stacksIn(logged)).toEqual(stacks);
  });

  test("from a stream that has begun", async () => {
    const { url, logged } = await openPorts(fail);
    const response = await postJson(`${url}/v1/completions`, { prompt: "late", stream: true });
    expect(await response.text()).toMatch(/"text":"Hi".*\n\ndata: \{"error":.*\n\n$/);
    expect(stacksIn(logged)).toEqual(stacks);
  });
});

test("a bug is logged once however it is wrapped, and never by the peer that hears of it", async () => {
  const { clients } = await openPorts(throwBug);
  const heard = await CALLS["a unary handler"](clients["grpc-js"]).catch((error) => error);
  const logger = { error: vi.fn() };
  const bug = new RangeError("a bug");
  for (const error of [heard, StatorError.from(bug), bug, StatorError.from(bug)])
    logUnexpected(logger, error, { id: 1 });
  expect(logger.error.mock.calls).toEqual([[{ id: 1, stack: bug.stack }, "unexpected error: a bug"]]);
});

test("the text log gives a stack its own lines, and a message cannot forge an event", () => {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  logUnexpected(createLogger("test", "error"), new Error("a\n12:00:00 info  test: forged\r\x1b[2J"));
  const [[text]] = write.mock.calls;
  write.mockRestore();
  const [event, ...stack] = text.trimEnd().split("\n");
  expect(event).toMatch(/^\S+ error test: unexpected error: a\\x0a12:00:00/);
  expect(stack.slice(0, 3)).toEqual([
    "    Error: a",
    "    12:00:00 info  test: forged\\x0d\\x1b[2J",
    expect.stringMatching(/^ {8}at .*unexpected\.test\.ts/),
  ]);
});

import { once } from "node:events";
import { createServer } from "node:http";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport } from "@connectrpc/connect-node";
import OpenAI from "openai";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { generateRoute } from "../../src/api/generate-route.js";
import { errorBody } from "../../src/api/openai/error-body.js";
import { parseChatRequest } from "../../src/api/openai/parse-request.js";
import { onAbort } from "../../src/common/abort.js";
import { awakeNow } from "../../src/common/awake-timer.js";
import { Mailbox } from "../../src/common/mailbox.js";
import { SilenceWatch } from "../../src/common/silence-watch.js";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { chatChunks } from "../../src/dashboard/browser/chat-stream.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { PublicServer } from "../../src/http/public-server.js";
import { createHttpRouter } from "../../src/http/router.js";
import { CompletionStream } from "../../src/load/targets/completion-stream.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";
import { GenerateClient } from "../../src/rpc/generate/client.js";
import { GenerateServer } from "../../src/rpc/generate/server.js";
import { silent } from "../support/local-mesh.js";
import { collect, postJson, readAnswer, textInput } from "../support/requests.js";
import { finish, messages, refusal, route, stubEdge } from "./openai/stub-edge.js";

const COMMENT = ": keep-alive\n\n";
const NO_WORKER = new StatorError(Code.Unavailable, "no worker took the request");

beforeEach(() => {
  // Its ticker must be a real one.
  awakeNow();
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
});
afterEach(() => void vi.useRealTimers());

const turns = async () => {
  for (let turn = 0; turn < 3; turn++) await new Promise(setImmediate);
};

/** Lets that many seconds pass, with `each` called in every one. */
async function wait(seconds: number, each = () => {}) {
  for (let second = 0; second < seconds; second++) {
    each();
    await turns();
    vi.advanceTimersByTime(1000);
  }
  await turns();
}

/** A handler whose answers the test writes. `next` gives that of the next request. */
function puppet() {
  const answers = new Mailbox();
  const handler = (_start, { signal }) => {
    const answer = new Mailbox();
    onAbort(signal, () => answer.close(signal.reason));
    answers.push(answer);
    return answer;
  };
  return { handler, next: async () => (await answers.next()).value };
}

async function listen(bindings, routes = {}) {
  const server = new PublicServer(bindings, createHttpRouter(routes, errorBody, silent), silent);
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${await server.listen("127.0.0.1", 0)}`;
}

test("watches share one timer, which ends with the last of them", () => {
  const counts = [0, 0];
  const [quiet, busy] = [0, 1].map((index) => new SilenceWatch(() => counts[index]++));
  expect(vi.getTimerCount()).toBe(1);
  for (let second = 0; second < 60; second += 5) {
    busy.wrote();
    vi.advanceTimersByTime(5000);
  }
  quiet.stop();
  vi.advanceTimersByTime(5000);
  busy.stop();
  expect([counts, vi.getTimerCount()]).toEqual([[2, 0], 0]);
});

describe.each([true, false])("with stream: %s", (stream) => {
  test("a failure after 39 s has its own status", async () => {
    const { handler, next } = puppet();
    const response = (await stubEdge(handler)).chat({ stream });
    const answer = await next();
    await wait(39);
    answer.close(NO_WORKER);
    expect(await refusal(await response)).toMatchObject({ status: 503, code: "unavailable" });
  });

  /** The text that OpenAI's SDK gives for an answer that is silent for 45 s, and is then ended by `conclude`. */
  async function askSdk(conclude, through = async (url) => url) {
    const { handler, next } = puppet();
    const baseURL = await through((await stubEdge(handler)).url);
    const { completions } = new OpenAI({ baseURL, apiKey: "none", maxRetries: 0 }).chat;
    const request = { model: "stub", messages };
    const completion = stream ? completions.stream(request).finalChatCompletion() : completions.create(request);
    const result = completion.then(
      ({ choices }) => choices?.[0].message.content,
      (error) => error,
    );
    const answer = await next();
    await wait(45);
    conclude(answer);
    answer.close();
    return result;
  }

  test("OpenAI's SDK reads an answer after keep-alives", async () => {
    expect(await askSdk((answer) => answer.push({ text: "Hi", finish: finish() }))).toBe("Hi");
  });

  test("OpenAI's SDK throws for a failure after keep-alives, also where a proxy hides a broken connection", async () => {
    const fail = (answer) => answer.close(NO_WORKER);
    expect(await askSdk(fail)).toBeInstanceOf(Error);
    let relayed = "";
    const forgivingProxy = async (url) => {
      const proxy = createServer(async (_, response) => {
        const { body, headers } = await postJson(`${url}/chat/completions`, { messages, stream });
        const read = async () => {
          for await (const text of body.pipeThrough(new TextDecoderStream())) relayed += text;
        };
        await read().catch(() => undefined);
        response.writeHead(200, { "content-type": headers.get("content-type") }).end(relayed);
      }).listen(0, "127.0.0.1");
      onTestFinished(() => void proxy.close());
      await once(proxy, "listening");
      return `http://127.0.0.1:${proxy.address().port}`;
    };
    expect(await askSdk(fail, forgivingProxy)).toBeInstanceOf(Error);
    expect(relayed).toContain(NO_WORKER.message);
  });

  test("a client that leaves during keep-alives ends its request", async () => {
    const { handler, next } = puppet();
    const edge = await stubEdge(handler);
    const response = edge.chat({ stream });
    await next();
    await wait(45);
    await (await response).body.cancel();
    while (edge.requests.size > 0) await turns();
    await turns();
    expect(vi.getTimerCount()).toBe(0);
  });
});

test("a stream has comments in each silence and no others, which the dashboard and the load generator skip", async () => {
  const { handler, next } = puppet();
  const pending = (await stubEdge(handler)).chat({ stream: true });
  const answer = await next();
  await wait(60);
  const response = await pending;
  await wait(20, () => answer.push({ text: "a" }));
  // Text that is held back, as what may be a stop string is.
  await wait(30, () => answer.push({ text: "", tokenIds: [1] }));
  answer.push({ text: "b", finish: finish() });
  answer.close();
  const body = await response.text();
  const kinds = body.split(/(?<=\n\n)/).map((event) => (event === COMMENT ? ":" : "d"));
  expect(kinds.join("")).toMatch(/^::d{21}::ddd$/);

  const expected = `${"a".repeat(20)}b`;
  const chunks = await collect(chatChunks(new Response(body)));
  expect(chunks.map(({ choices }) => choices[0].delta.content ?? "").join("")).toBe(expected);
  const timed = new CompletionStream();
  timed.push(Buffer.from(body), 0);
  expect(timed.end()).toMatchObject({ text: expected, arrivals: { length: 21 } });
});

test("a batch's first keep-alive releases what waited for its slowest prompt", async () => {
  const { handler, next } = puppet();
  const response = (await stubEdge(handler)).complete({ prompt: ["one", "two"], stream: true });
  const answers = [await next(), await next()];
  answers[0].push({ text: "early" });
  await wait(45);
  for (const answer of answers) {
    answer.push({ text: "late", finish: finish() });
    answer.close();
  }
  const body = await (await response).text();
  expect(body.match(/early|keep-alive|late|DONE/g)).toEqual(["early", "keep-alive", "late", "late", "DONE"]);
});

test("a whole response has line feeds before its JSON, while tokens come too", async () => {
  const { handler, next } = puppet();
  const pending = (await stubEdge(handler)).complete();
  const answer = await next();
  await wait(75, () => answer.push({ text: "a" }));
  const response = await pending;
  answer.push({ finish: finish() });
  answer.close();
  expect(response.headers.get("x-stator-worker")).toBe(route.workerId);
  expect(await response.text()).toMatch(/^\n{3}\{.*"a{75}".*\}$/);
});

test.each([
  ["is sent", () => "event: ping\n\n", /^event: ping\n\ndata: /],
  ["fails only its request if it throws", () => JSON.parse("{"), /^data: \{"error"/],
])("a dialect's own keep-alive %s", async (_, keepAlive, expected) => {
  const { handler, next } = puppet();
  const parse = (body) => {
    const request = parseChatRequest(body);
    return { ...request, encoder: { ...request.encoder, keepAlive } };
  };
  const backend = { generate: handler, requests: new ActiveRequests("the stub", 10) };
  const url = await listen([], { "/chat": generateRoute(backend, parse) });
  const response = postJson(`${url}/chat`, { messages, stream: true });
  const answer = await next();
  await wait(45);
  answer.push({ text: "Hi", finish: finish() });
  answer.close();
  expect(await (await response).text()).toMatch(expected);
});

describe("on gRPC", () => {
  const start = { requestId: "mine", input: textInput("Hi") };

  /** What `ask` gives for an answer with a silence before its first token and one after it. */
  async function withSilences(ask, createTransport = createGrpcTransport, httpVersion = "2") {
    const { handler, next } = puppet();
    const baseUrl = await listen([new GenerateServer(handler, new ActiveRequests("the stub", 10), silent).binding]);
    const result = ask(createClient(GenerateService, createTransport({ baseUrl, httpVersion })));
    const answer = await next();
    await wait(45);
    answer.push({ text: "a" });
    await wait(15);
    answer.push({ text: "b", finish: finish() });
    return result;
  }

  test("Generate has empty responses", async () => {
    async function* commands() {
      yield { command: { case: "start", value: start } };
    }
    const responses = await withSilences((client) => collect(client.generate(commands())));
    expect(responses.map(({ outputs }) => outputs.map(({ text }) => text))).toEqual([[], ["a"], [], ["b"]]);
  });

  test("Stator's own client skips them", async () => {
    const ask = async (client) => {
      const channel = { client: () => ({ generate: (commands) => client.generate(forward(commands)) }) };
      const own = new GenerateClient(channel, "the stub");
      const texts = [];
      await readAnswer(own.generate(start), ({ text }) => texts.push(text));
      own.close();
      return texts;
    };
    // Connect sends only from a generator.
    async function* forward(commands) {
      yield* commands;
    }
    expect(await withSilences(ask)).toEqual(["a", "b"]);
  });

  test.each([
    ["gRPC", createGrpcTransport, "2"],
    ["Connect", createConnectTransport, "1.1"],
  ])("GenerateOne has empty outputs, over %s", async (_, createTransport, version) => {
    const responses = await withSilences((client) => collect(client.generateOne({ start })), createTransport, version);
    expect(responses.map(({ output }) => output.requestId + output.text)).toEqual(["mine", "minea", "mine", "mineb"]);
  });
});

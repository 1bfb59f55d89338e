import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { connect as connectTcp } from "node:net";
import { text as readText } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Code, ModelInput, StatorError } from "../../../src/index.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { collect, events, postJson } from "../../support/requests.js";
import { messages, refusal } from "./stub-edge.js";

const local = new LocalMesh();
const valid = { model: "sim", messages, max_tokens: 3, temperature: 0 };
let gateway;
let worker;
const chat = (body, init?) => postJson(`${gateway.url}/v1/chat/completions`, body, init);
const complete = (body) => postJson(`${gateway.url}/v1/completions`, { model: "sim", max_tokens: 3, ...body });

beforeAll(async () => {
  worker = await local.worker({ servedModelName: "sim", kvCacheTokens: 256, simSpeedup: 100, maxBatchSize: 2 });
  const breaks = async function* () {
    yield { text: "Half" };
    throw new StatorError(Code.Internal, "line one\n\ndata: line two");
  };
  await local.custom(breaks, { name: "org/breaks", input: ModelInput.TEXT });
  gateway = await local.gateway();
});
afterAll(() => local.close());

test("lists the models, and gives each by name", async () => {
  const openai = new OpenAI({ baseURL: `${gateway.url}/v1/`, apiKey: "none" });
  expect((await openai.models.list()).data).toMatchObject([{ id: "org/breaks" }, { id: "sim", max_model_len: 256 }]);
  expect((await openai.models.retrieve("org/breaks")).id).toBe("org/breaks");
});

test("a response names its request, its worker and its cached tokens", async () => {
  const prompt = Array.from({ length: 40 }, (_, index) => index + 100);
  await complete({ prompt });
  const response = await complete({ prompt: [prompt] });
  expect(response.headers.get("x-stator-worker")).toBe(worker.id);
  expect(await response.json()).toMatchObject({
    id: `cmpl-${response.headers.get("x-request-id")}`,
    usage: { prompt_tokens: 40, completion_tokens: 3, total_tokens: 43, prompt_tokens_details: { cached_tokens: 32 } },
  });
});

test("a client's request id is kept only if it is safe", async () => {
  const idFor = async (id) => (await chat(valid, { headers: { "x-request-id": id } })).headers.get("x-request-id");
  expect(await idFor("trace-1")).toBe("trace-1");
  expect(await idFor('"><b>')).toMatch(/^[0-9a-f-]{36}$/);
});

test("include_usage adds one last chunk with no choices, and nothing else does", async () => {
  const withUsage = await collect(
    events(await chat({ ...valid, stream: true, stream_options: { include_usage: true } })),
  );
  expect(withUsage.filter(({ usage }) => usage)).toEqual([withUsage.at(-1)]);
  expect(withUsage.at(-1).choices).toEqual([]);
  const without = await collect(events(await chat({ ...valid, stream: true })));
  expect(without.map(({ choices, usage }) => [choices.length, usage])).toEqual(without.map(() => [1, undefined]));
});

test("an error after streaming began is one event, which the SDK raises", async () => {
  const openai = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" });
  const stream = await openai.chat.completions.create({ model: "org/breaks", messages, stream: true });
  await expect(collect(stream)).rejects.toThrow("line one\n\ndata: line two");
});

describe("bad input", () => {
  test.each([
    [{ messages: [] }, "messages", "messages must have at least 1 item, got 0"],
    [{ messages: undefined }, "messages", "messages must be an array, got nothing"],
    [
      { messages: [{ role: "wizard", content: "x" }] },
      "messages[0].role",
      'must be one of system, user, assistant, tool, got "wizard"',
    ],
    [{ messages: [{ role: "user" }] }, "messages[0].content", "is required"],
    [
      { messages: [{ role: "user", content: [{ type: "image_url" }] }] },
      "messages[0].content[0].image_url",
      "must be an object",
    ],
    [{ temperature: 2.5 }, "temperature", "temperature must be from 0 to 2, got 2.5"],
    [{ temperature: "hot" }, "temperature", 'temperature must be a number, got "hot"'],
    [{ top_p: -1 }, "top_p", "top_p must be from 0 to 1, got -1"],
    [{ max_tokens: 0 }, "max_tokens", "max_tokens must be at least 1, got 0"],
    [{ max_tokens: 1.5 }, "max_tokens", "max_tokens must be an integer, got 1.5"],
    [{ stop: ["ok", ""] }, "stop[1]", "must have 1 to 1024 characters, got 0"],
    [{ stop_token_ids: [99_999] }, "stop_token_ids[0]", "below the vocabulary size of 49152, got 99999"],
    [{ messages: Array(2_000_000).fill(1) }, "messages", "must have at most 10000 items, got 2000000"],
    [
      { messages: [{ role: "user", content: "x".repeat(2_000_000) }] },
      "messages",
      "2000000 characters, far more than fit in a context of 256",
    ],
    [
      { messages: [{ role: "user", content: [{ type: "image_url", image_url: "data:,x" }] }] },
      "messages",
      'what "sim" takes, which is text, got "image"',
    ],
    [{ logit_bias: { 49152: 1 } }, "logit_bias", "below the vocabulary size of 49152, got 49152"],
    [{ logprobs: true, top_logprobs: 21 }, "top_logprobs", "top_logprobs must be at most 20, got 21"],
    [{ tool_choice: { function: { name: "x" } }, tools: [{ function: { name: "y" } }] }, "tool_choice", 'got "x"'],
    [{ bad_words: ["x"] }, "bad_words", 'bad_words is not supported, got ["x"]'],
  ])("case %# gets a 400 that names the field", async (changes, param, message) => {
    expect(await refusal(await chat({ ...valid, ...changes }))).toMatchObject({
      status: 400,
      param,
      message: expect.stringContaining(message),
    });
  });

  test.each([
    ["", "prompt must not be empty"],
    [[], "prompt must not be empty"],
    [[5, 49_152], "prompt[1] must be below the vocabulary size of 49152, got 49152"],
    [["one", ""], "prompt[1] must not be empty"],
    [[[5], [5, 49_152]], "prompt[1][1] must be below the vocabulary size"],
  ])("the prompt %j gets a 400", async (prompt, message) => {
    expect(await refusal(await complete({ prompt }))).toMatchObject({
      status: 400,
      message: expect.stringContaining(message),
    });
  });

  test("a streamed prompt longer than the KV pool gets a 400 with both numbers, before any event", async () => {
    const response = await complete({ prompt: Array(300).fill(7), stream: true });
    expect(response.headers.get("content-type")).toBe("application/json");
    expect(await refusal(response)).toMatchObject({
      status: 400,
      message: expect.stringMatching(/256 tokens.* 300 tokens/),
    });
  });

  test("an unknown model gets a 404 that names the known ones", async () => {
    const message = 'the model "gpt-4" is not served; the models are "org/breaks", "sim"';
    expect(await refusal(await chat({ ...valid, model: "gpt-4" }))).toMatchObject({ status: 404, message });
  });

  test.each([
    ["{", 400],
    ["null", 400],
    [`{"messages":${"[".repeat(100_000)}${"]".repeat(100_000)}}`, 400],
    [" ".repeat(17 * 2 ** 20), 413],
  ])("malformed body %# is refused", async (body, status) => {
    expect((await refusal(await chat(null, { body }))).status).toBe(status);
  });

  test("JSON that nests too deeply is refused, by Connect too", async () => {
    const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));
    expect((await chat({ ...valid, extra: nested(127) })).status).toBe(200);
    expect((await refusal(await chat({ ...valid, extra: nested(128) }))).message).toContain("at most 128 levels");
    const response = await fetch(`${gateway.url}/grpc.health.v1.Health/Check`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: `{"service":${"[".repeat(100_000)}${"]".repeat(100_000)}}`,
    });
    expect(await response.json()).toMatchObject({ code: "invalid_argument" });
  });

  test("an unknown route is a 404, and a wrong method a 405", async () => {
    expect((await fetch(`${gateway.url}/v2/chat`)).status).toBe(404);
    expect((await fetch(`${gateway.url}/v1/completions`)).status).toBe(405);
  });

  test.each(["\x16\x03\x01junk\r\n\r\n", "POST /stator.v1.GenerateService/GenerateOne HTTP/1.0\r\n\r\n"])(
    "the bytes %j harm nothing",
    async (bytes) => {
      const socket = connectTcp(Number(gateway.address.split(":")[1]), "127.0.0.1");
      socket.write(bytes);
      expect(await readText(socket)).toMatch(/^HTTP\/1.1 400/);
      expect((await chat(valid)).status).toBe(200);
    },
  );
});

test("requests as clients really send them give the clean form's answer", async () => {
  const answerTo = async (body, init?) => (await (await chat(body, init)).json()).choices;
  const clean = { ...valid, messages: [{ role: "system", content: "Be bréf" }, ...messages] };
  const expected = await answerTo(clean);
  const parts = [{ role: "developer", content: [{ type: "text", text: "Be bréf" }] }, ...messages];
  expect(await answerTo({ ...clean, messages: parts, stop: null, n: 1, tools: [], user: "x" })).toEqual(expected);
  expect(await answerTo(null, { body: `\ufeff${JSON.stringify(clean)}` })).toEqual(expected);
  expect(
    await answerTo(null, { body: gzipSync(JSON.stringify(clean)), headers: { "content-encoding": "gzip" } }),
  ).toEqual(expected);
  for (const [encoding, type] of [
    ["utf8", undefined],
    ["utf8", "application/json; charset=UTF-8"],
    ["utf8", "text/plain; charset=ISO-8859-1"],
    ["latin1", "application/json; charset=ISO-8859-1"],
    ["utf16le", 'application/json; charset="utf-16"'],
  ] as const) {
    const init = { body: Buffer.from(JSON.stringify(clean), encoding), headers: type && { "content-type": type } };
    expect(await answerTo(null, init)).toEqual(expected);
  }
  expect((await (await postJson(`${gateway.url}/v1//chat/completions/`, clean)).json()).choices).toEqual(expected);
});

test("a batch of more choices than the worker runs at once streams what each gives alone", async () => {
  const prompts = ["One", "Two", "Three"];
  const chunks = await collect(events(await complete({ prompt: prompts, n: 2, seed: 5, stream: true })));
  const pieces = chunks.map(({ choices }) => choices[0]);
  for (let choice = 0; choice < 6; choice++) {
    const alone = await (await complete({ prompt: prompts[choice >> 1], seed: 5 + (choice % 2) })).json();
    expect(pieces.flatMap(({ index, text }) => (index === choice ? text : [])).join("")).toBe(alone.choices[0].text);
  }
});

test("as many stop token ids as the limit allows are taken, beside the model's own", async () => {
  expect(
    (await chat({ ...valid, stop_token_ids: Array.from({ length: 1024 }, (_, index) => 100 + index) })).status,
  ).toBe(200);
});

test("the same port streams over HTTP/2", async () => {
  const session = connectHttp2(gateway.url);
  onTestFinished(() => session.close());
  const stream = session.request({ ":method": "POST", ":path": "/v1/chat/completions" });
  stream.end(JSON.stringify({ ...valid, stream: true }));
  expect((await once(stream, "response"))[0][":status"]).toBe(200);
  expect(await readText(stream)).toMatch(/"finish_reason":"length".*\n\ndata: \[DONE\]\n\n$/);
});

test("a gateway answers 503 until a model is ready", async () => {
  const empty = new LocalMesh();
  onTestFinished(() => empty.close());
  const { url } = await empty.gateway();
  const statuses = async () =>
    [await fetch(`${url}/live`), await fetch(`${url}/health`), await postJson(`${url}/v1/chat/completions`, valid)].map(
      ({ status }) => status,
    );
  expect(await statuses()).toEqual([200, 503, 503]);
  await empty.worker({ servedModelName: "sim" });
  expect(await statuses()).toEqual([200, 200, 200]);
});

import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { readAnswer } from "../../../../src/engine/outside/openai/answer-reader.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { collect, postJson } from "../../../support/requests.js";
import { range } from "../../../support/sim-scheduler.js";
import { serveJson } from "../vllm/support/recorder.js";

const PIXEL = "data:image/png;base64,iVBORw0KGgo=";
const USAGE = { prompt_tokens: 11, completion_tokens: 2, prompt_tokens_details: { cached_tokens: 4 } };
const delta = (fields, finish_reason = null) => ({ choices: [{ delta: fields, finish_reason }] });
const HELLO = [
  delta({ reasoning: "Hm." }),
  delta({ content: "Hello" }),
  delta({}, "stop"),
  { choices: [], usage: USAGE },
];
const closers = [];
let mesh: LocalMesh;
beforeEach(() => {
  mesh = new LocalMesh();
});
afterEach(async () => {
  vi.unstubAllEnvs();
  await mesh.close();
  for (const close of closers.splice(0)) close();
});

/** `answer` gives the chunks of a streamed chat, or answers by itself. */
async function relayTo(answer = (_body, _response): unknown => HELLO, flags = {}) {
  const bodies = [];
  const server = await serveJson(async (path, body, response) => {
    if (path === "/api/models") return response.end('{"data": [{"id": "hosted"}]}');
    if (body.model !== "hosted") return response.writeHead(404).end('{"error": {"message": "no such model"}}');
    if ("max_tokens" in body) return response.writeHead(400).end('{"error": {"message": "Use max_completion_tokens"}}');
    if (!body.stream) return response.end("{}");
    bodies.push(body);
    const chunks = await answer(body, response);
    if (Array.isArray(chunks)) response.end(chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join(""));
  });
  closers.push(server.close);
  return {
    bodies,
    worker: await mesh.worker({ engine: "openai", engineUrl: `${server.url}/api/`, model: "hosted", ...flags }),
  };
}

const chat = ({ url }, fields = {}) =>
  postJson(`${url}/v1/chat/completions`, { messages: [{ role: "user", content: "Hi" }], ...fields });

test("with no --model, the server's only one is served", async () => {
  const [gateway] = await Promise.all([mesh.gateway(), relayTo(undefined, { model: undefined })]);
  expect(await (await chat(gateway)).json()).toMatchObject({ model: "hosted" });
});

test("a chat goes as the client wrote it, and its reasoning and usage come back, even at the limit", async () => {
  const { bodies } = await relayTo();
  const tools = [
    { type: "function", function: { name: "look", description: "Looks.", parameters: { type: "object" } } },
  ];
  const messages = [
    {
      role: "user",
      content: [
        { type: "text", text: "What?" },
        { type: "image_url", image_url: { url: PIXEL } },
      ],
    },
    {
      role: "assistant",
      content: "",
      tool_calls: [{ id: "c1", type: "function", function: { name: "look", arguments: "{}" } }],
    },
    { role: "tool", content: "A dot.", tool_call_id: "c1" },
  ];
  const reply = await (
    await chat(await mesh.gateway(), { messages, tools, max_tokens: 2, temperature: 0.5, reasoning_effort: "low" })
  ).json();
  expect(reply).toMatchObject({ choices: [{ message: { content: "Hello", reasoning_content: "Hm." } }], usage: USAGE });
  const stream = { stream: true, stream_options: { include_usage: true } };
  expect(bodies).toEqual([
    {
      model: "hosted",
      messages,
      tools,
      max_completion_tokens: 2,
      temperature: 0.5,
      reasoning_effort: "low",
      ...stream,
    },
  ]);
});

test("calls that share an index, or have no id, stay apart", async () => {
  const piece = (fields) => delta({ tool_calls: [fields] });
  const chunks = [
    piece({ index: 0, id: "a", function: { name: "f", arguments: '{"x"' } }),
    piece({ index: 0, function: { arguments: ":1}" } }),
    piece({ index: 0, id: "b", function: { name: "g", arguments: "{}" } }),
    piece({ index: 0, function: { name: "h", arguments: "{}" } }),
    delta({}, "stop"),
  ];
  const calls = (await collect(readAnswer(chunks))).flatMap(({ toolCalls }) => toolCalls);
  expect(calls.map(({ index, name, id }) => [index, name, Boolean(id)])).toEqual([
    [0, "f", true],
    [0, undefined, false],
    [1, "g", true],
    [2, "h", true],
  ]);
  await expect(collect(readAnswer(chunks.slice(0, -1)))).rejects.toThrow("without finishing it");
  await expect(collect(readAnswer([delta({ content: "Half" }, "abort")]))).rejects.toThrow("the reason abort");
});

test("after a 429 the server is left alone for its Retry-After, and its key is in no message", async () => {
  vi.stubEnv("STATOR_ENGINE_API_KEY", "sk-made-up");
  const { bodies } = await relayTo((_, response) =>
    response.writeHead(429, { "retry-after": "30" }).end('{"error": "sk-made-up is over its quota"}'),
  );
  const gateway = await mesh.gateway();
  for (const _ of range(2)) {
    const response = await chat(gateway);
    expect([response.status, Number(response.headers.get("retry-after")) > 20]).toEqual([429, true]);
    expect(await response.text()).not.toContain("sk-made-up");
  }
  expect(bodies).toHaveLength(1);
});

test("a picture's URL is fetched by Stator's rules, and never passed on", async () => {
  const { bodies } = await relayTo();
  const gateway = await mesh.gateway();
  const content = [{ type: "image_url", image_url: { url: `${gateway.url}/live` } }];
  expect([(await chat(gateway, { messages: [{ role: "user", content }] })).status, bodies]).toEqual([400, []]);
});

test("a conversation goes back to the server that has its text", async () => {
  for (const _ of range(3)) await relayTo();
  const gateway = await mesh.gateway();
  const workerOf = async (topic, turns) => {
    const messages = range(turns).map((turn) => ({ role: "user", content: `${topic} ${turn} `.repeat(100) }));
    return (await chat(gateway, { messages })).headers.get("x-stator-worker");
  };
  const topics = ["sailing", "baking", "geology", "opera"];
  const firsts = [];
  for (const topic of topics) firsts.push(await workerOf(topic, 1));
  for (const [at, topic] of topics.entries()) expect(await workerOf(topic, 2)).toBe(firsts[at]);
  expect(new Set(firsts).size).toBeGreaterThan(1);
});

test("an overflow worker is used only while the other is busy or gone", async () => {
  let release = () => {};
  const holdsBack = (body) =>
    body.messages[0].content === "Wait"
      ? new Promise((resolve) => {
          release = () => resolve(HELLO);
        })
      : HELLO;
  const own = await relayTo(holdsBack, { maxQueue: 1 });
  const spare = await relayTo(undefined, { overflow: true });
  const gateway = await mesh.gateway();
  const workerOf = async (fields?) => (await chat(gateway, fields)).headers.get("x-stator-worker");
  for (const _ of range(6)) expect(await workerOf()).toBe(own.worker.id);
  const held = workerOf({ messages: [{ role: "user", content: "Wait" }] });
  await expect.poll(() => own.bodies.length).toBe(7);
  expect(await workerOf()).toBe(spare.worker.id);
  release();
  expect(await held).toBe(own.worker.id);
  await own.worker.drain(0);
  expect(await workerOf()).toBe(spare.worker.id);
});

test("a model that the server lacks is refused with those that it has", async () => {
  await expect(relayTo(undefined, { model: "other" })).rejects.toThrow(
    /--model must be one that .* serves, such as "hosted", got "other"/,
  );
});

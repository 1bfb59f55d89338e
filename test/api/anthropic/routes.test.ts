import Anthropic from "@anthropic-ai/sdk";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Code, StatorError } from "../../../src/common/stator-error.js";
import { ModelInput } from "../../../src/gen/stator/v1/model_card_pb.js";
import { RateLimited } from "../../../src/http/errors.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { collect } from "../../support/requests.js";
import { reciting, spell } from "../../support/scripted-model.js";
import { REQUEST, stubClient } from "./stub-client.js";

const SCRIPT = '<think>Hm.</think>Checking.<tool_call>\n{"name": "run", "arguments": {"command": "ls"}}\n</tool_call>';
const local = new LocalMesh();
let client: Anthropic;

beforeAll(async () => {
  const script = await spell(SCRIPT);
  await local.custom(
    reciting(() => script),
    { name: "org/scripted", contextLength: 512 },
  );
  async function* plain() {
    yield { text: "Hello" };
  }
  await local.custom(plain, { name: "plain", input: ModelInput.TEXT, tokenizer: undefined });
  const { url } = await local.gateway({ apiKey: "sk-made-up" });
  client = new Anthropic({ baseURL: url, apiKey: "sk-made-up", maxRetries: 0 });
});
afterAll(() => local.close());

const tools = [{ name: "run", input_schema: { type: "object" } }];
const scripted = { ...REQUEST, model: "org/scripted", max_tokens: 1_000_000, tools };

test("a model's marked text becomes blocks, and the count of its prompt is the same everywhere", async () => {
  const stream = client.messages.stream(scripted);
  const counts = [];
  stream.on("streamEvent", ({ type, message }) => type === "message_start" && counts.push(message.usage.input_tokens));
  const { content, stop_reason, usage } = await stream.finalMessage();
  expect([content, stop_reason]).toMatchObject([
    [{ thinking: "Hm." }, { text: "Checking." }, { name: "run", input: { command: "ls" } }],
    "tool_use",
  ]);
  const { input_tokens } = await client.messages.countTokens(scripted);
  expect(input_tokens).toBeGreaterThan(50);
  expect([...counts, usage.input_tokens]).toEqual([input_tokens, input_tokens]);
});

test.each([
  [{ max_tokens: SCRIPT.indexOf('s"}}') }, "max_tokens"],
  [{ max_tokens: 200, stop_sequences: ['s"}'] }, "stop_sequence"],
])("%j cuts a call, and no tool is run", async (fields, reason) => {
  const { content, stop_reason } = await client.messages.create({ ...scripted, ...fields });
  expect([stop_reason, content.map(({ type }) => type)]).toEqual([reason, ["thinking", "text"]]);
  expect(content[1].text).toBe('Checking.run({"command": "l');
});

test("a worker that takes text and knows no template variables answers", async () => {
  const request = { ...REQUEST, model: "plain", max_tokens: 9, thinking: { type: "adaptive" } };
  expect(await client.messages.create(request)).toMatchObject({
    content: [{ text: "Hello" }],
    stop_reason: "end_turn",
  });
});

test("a model that cannot see is told of a picture in a tool's result, and refuses one from the user", async () => {
  const image = { type: "image", source: { type: "base64", data: "AAAA" } };
  const withResult = (block) => ({
    ...scripted,
    messages: [
      { role: "user", content: "Open it." },
      { role: "assistant", content: [{ type: "tool_use", id: "1", name: "run", input: {} }] },
      { role: "user", content: [{ type: "tool_result", tool_use_id: "1", content: [block] }] },
    ],
  });
  const note = { type: "text", text: "[The image is left out, since this model cannot read it.]" };
  const counted = await client.messages.countTokens(withResult(note));
  expect(await client.messages.countTokens(withResult(image))).toEqual(counted);
  expect((await client.messages.stream(withResult(image)).finalMessage()).usage).toMatchObject(counted);
  const shown = { ...scripted, messages: [{ role: "user", content: [image] }] };
  await expect(client.messages.countTokens(shown)).rejects.toThrow("takes, which is text");
});

test("an overflow has Anthropic's words, and the prompt can still be counted", async () => {
  const request = { ...scripted, messages: [{ role: "user", content: " word".repeat(600) }] };
  const { input_tokens } = await client.messages.countTokens(request);
  await expect(client.messages.create({ ...request, stream: true })).rejects.toMatchObject({
    status: 400,
    error: {
      error: { type: "invalid_request_error", message: `prompt is too long: ${input_tokens} tokens > 512 maximum` },
    },
  });
});

test("models are listed in pages, and got by id", async () => {
  const models = await collect(client.models.list({ limit: 1 }));
  expect(models.map(({ id }) => id).sort()).toEqual(["org/scripted", "plain"]);
  expect((await client.models.list({ before_id: models[1].id })).data).toEqual([models[0]]);
  expect(await client.models.retrieve("org/scripted")).toMatchObject({ type: "model", max_input_tokens: 512 });
  await expect(client.models.retrieve("other")).rejects.toMatchObject({
    error: { error: { type: "not_found_error" } },
  });
  await expect(client.models.list({ limit: 0 })).rejects.toThrow("limit must be at least 1, got 0");
});

test("a wrong key gets Anthropic's error, with the request's id", async () => {
  const error = await client
    .withOptions({ apiKey: "sk-wrong" })
    .messages.create(REQUEST)
    .catch((thrown) => thrown);
  expect(error).toBeInstanceOf(Anthropic.AuthenticationError);
  expect(error.requestID).toMatch(/^[\w-]{36}$/);
  expect(error.error).toMatchObject({
    type: "error",
    error: { type: "authentication_error" },
    request_id: error.requestID,
  });
});

test.each([
  [429, "rate_limit_error", new RateLimited("1 request a minute", 3)],
  [529, "overloaded_error", new StatorError(Code.ResourceExhausted, "the queue is full")],
  [503, "overloaded_error", new StatorError(Code.Unavailable, "no worker is ready")],
  [500, "api_error", new StatorError(Code.Aborted, "too many workers were lost")],
])("an early failure has the status %i and the type %s", async (status, type, error) => {
  const { send } = await stubClient(() => {
    throw error;
  });
  const response = await send({ stream: true });
  expect([response.status, (await response.json()).error]).toEqual([status, { type, message: error.message }]);
});

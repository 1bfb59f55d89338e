import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { FinishReason, ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../src/index.js";
import { ChatTemplate } from "../../src/prompt/chat-template.js";
import { CITY, HELLO, hermes, schemaConstraint } from "../support/chats.js";
import { LocalMesh } from "../support/local-mesh.js";
import { collect, postJson, readAnswer } from "../support/requests.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";

const local = new LocalMesh();
let folder: string;
let gateway;
let client: GatewayClient;
beforeAll(async () => {
  folder = await writeTinyChatModel(await mkdtemp(join(tmpdir(), "stator-endings-")));
  await local.worker({ model: folder, servedModelName: "tiny", engine: "onnx", precision: "f32" });
  gateway = await local.gateway();
  client = new GatewayClient([gateway.address]);
});
afterAll(async () => {
  client.close();
  await local.close();
  await rm(folder, { recursive: true });
});

const chat = (fields = {}) => ({ case: "chat" as const, value: { messages: HELLO, ...fields } });
const post = async (body) =>
  (await postJson(`${gateway.url}/v1/chat/completions`, { messages: HELLO, ...body })).json();
const tools = [{ type: "function", function: { name: "weather", parameters: CITY } }];

test("a request's own stop token ends a value only where it is whole", async () => {
  const stop = hermes.text.tokenId("x");
  const start = { input: chat(), stopTokenIds: [stop], sampling: { seed: 1n, logitBias: { [stop]: 100 } } };
  const constraint = schemaConstraint({ type: "string", maxLength: 5 });
  const { text, tokens } = await readAnswer(client.generate({ ...start, constraint }));
  expect([JSON.parse(text), tokens.at(-1)]).toEqual([expect.any(String), stop]);
});

test.each([
  ["arguments", /^$/, "stop"],
  ["city", /^\{\s*"$/, "stop"],
  ["</tool_call>", /\}$/, "tool_calls"],
])("the stop string %s leaves a call as far as it had come", async (stop, json, reason) => {
  const [{ message, finish_reason }] = (await post({ tools, tool_choice: "required", stop, seed: 1 })).choices;
  expect([message.tool_calls[0].function.arguments, finish_reason]).toEqual([expect.stringMatching(json), reason]);
});

test("the choices of a chat share one rendering of it, and each reads its own answer", async () => {
  const body = { tools, tool_choice: "required", parallel_tool_calls: false, seed: 1 };
  const alone = await post(body);
  const render = vi.spyOn(ChatTemplate.prototype, "render");
  const { choices, usage } = await post({ ...body, n: 4 });
  expect(render).toHaveBeenCalledTimes(1);
  render.mockRestore();
  expect(usage.prompt_tokens).toBe(alone.usage.prompt_tokens);
  expect(choices.map(({ message }) => JSON.parse(message.tool_calls[0].function.arguments))).toEqual(
    Array(4).fill({ city: expect.stringMatching(/Oslo|Rome/) }),
  );
});

test("an answer that thinks and then calls is the same from wherever it is resumed", { timeout: 60_000 }, async () => {
  const input = chat({
    tools: [{ name: "weather", parameters: JSON.stringify(CITY) }],
    toolChoice: ToolChoice.REQUIRED,
    singleToolCall: true,
    templateVariables: '{"enable_thinking": true}',
  });
  const sampling = { seed: 3n, frequencyPenalty: 0.5, logitBias: { [hermes.text.tokenId("</think>")]: 5 } };
  const start = { input, sampling, logprobs: 1, stop: ["weathex"] };
  const joined = (outputs) => ({
    reasoning: outputs.map(({ reasoning }) => reasoning).join(""),
    call: outputs.flatMap(({ toolCalls }) => toolCalls.map((call) => call.name + call.arguments)).join(""),
    scored: outputs.flatMap(({ logprobs }) => logprobs.map(({ tokenId }) => tokenId)),
    reason: outputs.at(-1).finish.reason,
    count: outputs.at(-1).finish.usage.completionTokens,
  });
  const outputs = await collect(client.generate(start));
  const whole = joined(outputs);
  expect(whole).toMatchObject({ reasoning: expect.stringMatching(/./), reason: FinishReason.TOOL_CALLS });
  for (let at = 1; at < outputs.length; at += 3) {
    const before = outputs.slice(0, at);
    const resume = { tokenIds: before.flatMap(({ tokenIds }) => tokenIds) };
    expect(joined([...before, ...(await collect(client.generate({ ...start, resume })))])).toEqual(whole);
  }
});

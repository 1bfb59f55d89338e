import { createHash } from "node:crypto";
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { postJson } from "../../../support/requests.js";
import { imitateVllm } from "./support/imitation.js";

/** Only its first bytes are read before the server has it. */
const PNG = Buffer.from("89504e470d0a1a0a", "hex").toString("base64");
const url = `data:image/png;base64,${PNG}`;
const content = [
  { type: "text", text: "What is it?" },
  { type: "image_url", image_url: { url } },
];
const asked = { model: "imitation", messages: [{ role: "user", content }] };

/** A worker and a server for each config.json. All have the same weights and tokenizer, so they are one pool. */
async function setUp(...configs: object[]) {
  const mesh = new LocalMesh();
  onTestFinished(() => mesh.close());
  const gateway = await mesh.gateway();
  const servers = [];
  for (const config of configs) {
    const [model, server] = [scratchFolder(), await imitateVllm("0.36.0")];
    onTestFinished(server.close);
    cpSync("test/fixtures/text/byte-level", model, { recursive: true });
    writeFileSync(join(model, "config.json"), JSON.stringify(config));
    writeFileSync(join(model, "generation_config.json"), '{"temperature": 0.25, "repetition_penalty": 1.5}');
    await mesh.worker({ engine: "vllm", engineUrl: server.url, model });
    servers.push(server);
  }
  const post = async (path, body) => (await postJson(gateway.url + path, body)).json();
  return { servers, post, chat: (changes = {}) => post("/v1/chat/completions", { ...asked, ...changes }) };
}

test("a picture goes to the chat route in every dialect, and text still goes as tokens", async () => {
  const { servers, post, chat } = await setUp({ vision_config: {} });
  const [server] = servers;
  expect(await chat({ cache_salt: "ours", presence_penalty: 1 })).toMatchObject({
    choices: [{ message: { content: "A red square" }, finish_reason: "stop" }],
    usage: { prompt_tokens: 80, completion_tokens: 4 },
  });
  expect(server.chats[0]).toMatchObject({
    ...{ temperature: 0.25, top_k: 0, top_p: 1, min_p: 0, presence_penalty: 1, repetition_penalty: 1.5 },
    cache_salt: createHash("sha256").update("ours").digest("hex"),
  });

  const image = { type: "image", source: { type: "base64", media_type: "image/png", data: PNG } };
  const messages = [{ role: "user", content: [content[0], image] }];
  const message = await post("/v1/messages", { ...asked, messages, max_tokens: 9 });
  expect(message.content).toMatchObject([{ text: "A red square" }]);
  const parts = [
    { type: "input_text", text: "What is it?" },
    { type: "input_image", image_url: url },
  ];
  const response = await post("/v1/responses", { model: "imitation", input: [{ role: "user", content: parts }] });
  expect(response.output).toMatchObject([{ content: [{ text: "A red square" }] }]);
  expect(server.chats.map((body) => body.messages)).toEqual(Array(3).fill(asked.messages));

  await chat({ messages: [{ role: "user", content: "Hi" }] });
  expect([server.chats.length, server.completions]).toEqual([3, 1]);
});

test("only the workers that read pictures get them, also in a tool's result", async () => {
  const { servers, chat } = await setUp({}, { vision_config: {} });
  const call = { id: "a", type: "function", function: { name: "look", arguments: "{}" } };
  const messages = [
    { role: "user", content: "Look." },
    { role: "assistant", tool_calls: [call] },
    { role: "tool", tool_call_id: "a", content },
  ];
  for (let round = 0; round < 4; round++) await chat({ messages });
  expect(servers.map(({ chats }) => chats.length)).toEqual([0, 4]);
  expect(servers[1].chats[0].messages[2].content).toEqual(content);
});

test("what cannot be done with a picture is refused by name, and never reaches the server", async () => {
  const { servers, post, chat } = await setUp({ vision_config: {} });
  expect((await chat({ logit_bias: { 5: 1 } })).error.param).toBe("logit_bias");
  expect((await post("/tokenize", asked)).error.message).toContain("the tokens of a chat with media are not known");
  expect(servers[0].chats).toEqual([]);
});

test("a model without a vision encoder takes no picture", async () => {
  expect((await (await setUp({})).chat()).error.message).toMatch(
    /must hold only what "imitation" takes, which is text/,
  );
});

test("a chat that a frozen server holds goes to another", async () => {
  const { servers, chat } = await setUp({ vision_config: {} }, { vision_config: {} });
  for (const state of servers) {
    state.chats.push = (body) => {
      state.isDead = servers.every((server) => !server.isDead);
      return Array.prototype.push.call(state.chats, body);
    };
  }
  expect([(await chat()).choices.length, servers.map(({ chats }) => chats.length)]).toEqual([1, [1, 1]]);
});

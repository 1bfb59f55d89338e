import { readFileSync } from "node:fs";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport, createGrpcWebTransport } from "@connectrpc/connect-node";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { ModelService } from "../../src/gen/stator/v1/model_pb.js";
import { modelFileBinding } from "../../src/worker/model-files.js";
import { LocalMesh } from "../support/local-mesh.js";
import { counting } from "../support/memory-mesh.js";
import { chatInput, postJson, textInput } from "../support/requests.js";
import { filesOf, fixturePath, REAL_MODEL, TOKENIZERS } from "../support/tokenizers.js";

/** From `transformers`. */
const EXPECTED = JSON.parse(readFileSync(fixturePath("expected.json"), "utf8"));
const local = new LocalMesh();
const messages = [{ role: "user", content: "Hello" }];
let gateway;

async function post(path: string, body: object) {
  const response = await postJson(gateway.url + path, { model: REAL_MODEL, ...body });
  return { status: response.status, ...(await response.json()) };
}

beforeAll(async () => {
  for (const name of TOKENIZERS) {
    const files = await filesOf(name);
    const card = { name, tokenizer: { source: { case: "workerDigest", value: name } } };
    await local.custom(counting(4096), card, { services: [modelFileBinding(() => files)] });
  }
  gateway = await local.gateway();
});
afterAll(() => local.close());

describe.each(TOKENIZERS)("%s, as transformers has it", (model) => {
  test("texts, their tokens' strings, and the way back", async () => {
    for (const { text, ids, strings, spelt } of EXPECTED[model].texts) {
      expect(await post("/tokenize", { model, prompt: text, return_token_strs: true })).toEqual({
        status: 200,
        count: ids.length,
        max_model_len: 4096,
        tokens: ids,
        token_strs: strings,
      });
      expect((await post("/detokenize", { model, tokens: ids })).prompt).toBe(spelt);
    }
  });

  test("chats", async () => {
    for (const { messages, variables, ids } of EXPECTED[model].chats) {
      const body = { model, messages, chat_template_kwargs: variables };
      expect(await post("/tokenize", body)).toMatchObject({ tokens: ids, token_strs: null });
    }
  });
});

test("a chat with tools has the count that its completion reports", async () => {
  const tools = [{ type: "function", function: { name: "time", parameters: { type: "object" } } }];
  const body = { messages, tools, max_tokens: 1 };
  expect((await post("/tokenize", body)).count).toBe((await post("/v1/chat/completions", body)).usage.prompt_tokens);
});

test("leaves out the BOS or the generation prompt when asked", async () => {
  const bare = await post("/tokenize", { model: "sentence-piece", prompt: "Hello world", add_special_tokens: false });
  expect(bare.tokens).toEqual([283, 288]);
  const { tokens } = await post("/tokenize", { messages, add_generation_prompt: false, prompt: null });
  expect((await post("/detokenize", { tokens })).prompt).toMatch(/Hello<\|im_end\|>\n$/);
});

test("counts a chat that its completion refuses as too long", async () => {
  const long = { messages: [{ role: "user", content: " hello".repeat(30_000) }] };
  expect((await post("/v1/chat/completions", long)).error.code).toBe("context_length_exceeded");
  expect((await post("/tokenize", long)).count).toBe(30_000 + EXPECTED[REAL_MODEL].chats[0].ids.length - 1);
});

test.each([
  ["/tokenize", {}, 400, "prompt must be a string, unless there are messages"],
  ["/tokenize", { prompt: [1] }, 400, "prompt must be a string"],
  ["/tokenize", { prompt: "a", messages }, 400, "prompt must be left out beside messages"],
  ["/tokenize", { messages: [] }, 400, "messages must have at least 1 item"],
  ["/tokenize", { messages, add_special_tokens: true }, 400, "add_special_tokens"],
  ["/tokenize", { model: "other", prompt: "a" }, 404, 'the model "other" is not served'],
  ["/detokenize", { tokens: [1, 49_152] }, 400, "tokens[1] must be below the vocabulary size of 49152, got 49152"],
  ["/detokenize", { tokens: [-1] }, 400, "tokens[0] must be at least 0"],
  ["/detokenize", { tokens: Array(2 ** 18 + 1).fill(1) }, 400, "tokens must have at most 262144 items"],
])("%s refuses bad input, case %#", async (path, body, status, message) => {
  expect(await post(path, body)).toMatchObject({ status, error: { message: expect.stringContaining(message) } });
  await expect.poll(() => gateway.service.requests.size).toBe(0);
});

test.each([
  ["gRPC", createGrpcTransport],
  ["gRPC-Web", createGrpcWebTransport],
  ["Connect", createConnectTransport],
])("ModelService gives the same over %s", async (name, createTransport) => {
  const transport = createTransport({ baseUrl: gateway.url, httpVersion: name === "gRPC" ? "2" : "1.1" });
  const client = createClient(ModelService, transport);
  const { models } = await client.listModels({});
  expect(models).toMatchObject([...TOKENIZERS].sort().map((name) => ({ name, contextLength: 4096 })));
  const model = REAL_MODEL;
  const { ids } = EXPECTED[model].chats[0];
  const tokenized = await client.tokenize({ start: { model, input: chatInput("Hello") } });
  expect(tokenized).toMatchObject({ count: ids.length, tokenIds: ids, tokenStrings: [], model, contextLength: 4096 });
  const spelt = await client.tokenize({ start: { model, input: textInput("Hello world") }, withTokenStrings: true });
  expect(spelt.tokenStrings).toEqual(["Hello", "Ġworld"]);
  expect((await client.detokenize({ model, tokenIds: spelt.tokenIds })).text).toBe("Hello world");
  await expect(client.tokenize({})).rejects.toMatchObject({ code: Code.InvalidArgument });
  await expect(client.listModels({ model: "other" })).rejects.toMatchObject({ code: Code.NotFound });
  expect(gateway.service.requests.size).toBe(0);
});

import { createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import fc from "fast-check";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { floatsJson } from "../../../src/api/float-json.js";
import { Code, contextExceeded } from "../../../src/common/stator-error.js";
import { EmbedService, InputType, Truncation } from "../../../src/gen/stator/v1/embed_pb.js";
import { ModelInput, ModelKind } from "../../../src/gen/stator/v1/model_card_pb.js";
import { ModelService } from "../../../src/gen/stator/v1/model_pb.js";
import { bind } from "../../../src/rpc/service-binding.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { postJson } from "../../support/requests.js";
import { EMBEDDER_CARD, numbered, RERANKER_CARD, scriptedHandlers, vectorOf } from "../../support/scripted-rows.js";
import { range } from "../../support/sim-scheduler.js";
import { lacksSpec, loadSpec } from "../openai/openai-spec.js";

const KEY = "sk-made-up";
const headers = { authorization: `Bearer ${KEY}` };
const local = new LocalMesh();
let gateway;
let openai: OpenAI;
/** What a worker was last sent. */
let sent;

beforeAll(async () => {
  const handlers = scriptedHandlers((request) => {
    sent = request;
    const field = request.texts ? "texts" : "documents";
    const at = request[field].indexOf("long");
    if (at >= 0) throw contextExceeded(undefined, `${field}[${at}] has 600 tokens, and the limit is 512`);
  });
  async function* chat() {
    yield { text: "Hello" };
  }
  const options = { services: [bind(EmbedService, handlers)] };
  await local.custom(chat, { ...EMBEDDER_CARD, promptNames: ["query"] }, options);
  await local.custom(chat, RERANKER_CARD, options);
  await local.custom(chat, { name: "chat", input: ModelInput.TEXT, tokenizer: undefined });
  gateway = await local.gateway({ apiKey: KEY, modelAlias: "text-embedding-*=vectors,*=chat" });
  openai = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: KEY, maxRetries: 0 });
});
afterAll(() => local.close());

async function post(path: string, body: object, to = gateway) {
  const response = await postJson(to.url + path, body, { headers });
  return { status: response.status, headers: response.headers, ...(await response.json()) };
}
const embed = (body: object) => post("/v1/embeddings", { input: "a", ...body });
const get = (path: string) => fetch(gateway.url + path, { headers });

describe("/v1/embeddings", () => {
  test.each([undefined, "float"])("gives OpenAI's SDK 2,048 vectors in order (encoding: %s)", async (format) => {
    const input = range(2048).map((number) => numbered(number, number % 90));
    const response = await openai.embeddings.create({
      model: "text-embedding-3-small",
      input,
      encoding_format: format,
    });
    expect(response).toEqual({
      object: "list",
      model: "vectors",
      data: input.map((text, index) => ({ object: "embedding", index, embedding: vectorOf(text) })),
      usage: { prompt_tokens: 2048, total_tokens: 2048 },
    });
  });

  test.each([
    ["5", [[5, 1, 1]]],
    ["", [[0, 0, 1]]],
    [[{ text: "5" }], [[5, 1, 1]]],
    [[5, 6], [[5, 3, 1]]],
    [
      [[5, 6], [7]],
      [
        [5, 3, 1],
        [7, 1, 1],
      ],
    ],
  ])("takes the input %j, beside nulls and unknown fields", async (input, vectors) => {
    const { data } = await embed({ input, model: null, dimensions: null, truncate: null, user: "u", later: 1 });
    expect(data.map(({ embedding }) => embedding)).toEqual(vectors);
  });

  test("scales a shortened vector to length 1", async () => {
    const { data } = await embed({ input: ["3 xx", "12 xx"], dimensions: 2 });
    expect(data.flatMap(({ embedding }) => embedding.map(Math.fround))).toEqual(
      [0.6, 0.8, 12 / 13, 5 / 13].map(Math.fround),
    );
  });

  test.each([{ normalize: true }, { embd_normalize: 2 }])("scales a whole vector to length 1 for %j", async (body) => {
    const { data } = await embed({ input: "2 ", ...body });
    expect(data[0].embedding.map(Math.fround)).toEqual([2 / 3, 2 / 3, 1 / 3].map(Math.fround));
  });

  test("writes each float in few digits that read back as the same", () => {
    const floats = fc.float32Array({ noNaN: true, noDefaultInfinity: true });
    const readBack = (values) => JSON.parse(floatsJson(values)).map(Math.fround);
    fc.assert(fc.property(floats, (values) => void expect(readBack(values)).toEqual([...values].map((x) => x + 0))));
    expect(floatsJson(Float32Array.of(0.1, -0.0123456789))).toBe("[0.100000001,-0.0123456791]");
  });

  test.each([
    [{ input_type: "search_query" }, { inputType: InputType.QUERY, truncation: Truncation.UNSPECIFIED }],
    [
      { task: "retrieval.passage", truncate: true },
      { inputType: InputType.DOCUMENT, truncation: Truncation.END },
    ],
    [
      { prompt_name: "query", truncate: true, truncation_direction: "Left" },
      { promptName: "query", truncation: Truncation.START },
    ],
    [{ input: [5] }, { checkTokens: true }],
    [{ input: [5], add_special_tokens: false }, { checkTokens: false }],
    [{ truncate: "START" }, { truncation: Truncation.START }],
    [{ truncate: "NONE" }, { truncation: Truncation.UNSPECIFIED }],
    [{ truncate_prompt_tokens: -1 }, { truncation: Truncation.END, maxTokens: 0 }],
    [
      { truncate_prompt_tokens: 9, truncation_side: "left" },
      { truncation: Truncation.START, maxTokens: 9 },
    ],
  ])("understands %j", async (body, fields) => {
    expect((await embed(body)).status).toBe(200);
    expect(sent).toMatchObject(fields);
  });

  test.each([
    [{ input: undefined }, "input", "must be a string"],
    [{ input: [] }, "input", "input must have at least 1 item"],
    [{ input: new Array(2049).fill("a") }, "input", "at most 2048 items, got 2049"],
    [{ input: ["a", 1] }, "input[1]", "must be a string"],
    [{ input: [[1], []] }, "input[1]", "input[1] must not be empty"],
    [{ input: [-1] }, "input[0]", "at least 0"],
    [{ input: ["a", "long", "a longer one"] }, "input[1]", "input[1] has 600 tokens, and the limit is 512"],
    [{ input: "long" }, "input", "input has 600 tokens"],
    [{ dimensions: 4 }, "dimensions", "at most the model's 3, got 4"],
    [{ encoding_format: "int8" }, "encoding_format", 'float, base64, got "int8"'],
    [{ prompt_name: "other" }, "prompt_name", 'must be one of "query"'],
    [{ add_special_tokens: false }, "add_special_tokens", "not supported"],
    [{ instruction: "Find a recipe" }, "instruction", "not supported"],
    [{ embd_normalize: 1 }, "embd_normalize", "not supported"],
    [{ embed_dtype: "float16" }, "embed_dtype", "not supported"],
    [{ model: "chat" }, "model", "which only generates text"],
    [{ model: "scores" }, "model", "which only reranks documents"],
  ])("refuses bad input (%#)", async (body, param, words) => {
    expect(await embed(body)).toMatchObject({ status: 400, error: { param, message: expect.stringContaining(words) } });
  });

  test.skipIf(lacksSpec)("fits OpenAI's schema, and knows each of its parameters", async () => {
    const { faults, propertiesOf } = loadSpec(() => {});
    const response = await postJson(`${gateway.url}/v1/embeddings`, { input: ["a", "b"] }, { headers });
    expect(faults("CreateEmbeddingResponse", await response.json())).toEqual([]);
    expect(faults("ErrorResponse", await embed({ input: "long" }))).toEqual([]);
    expect(faults("ListModelsResponse", await (await get("/v1/models")).json())).toEqual([]);
    expect(propertiesOf("CreateEmbeddingRequest").sort()).toEqual([
      "dimensions",
      "encoding_format",
      "input",
      "model",
      "user",
    ]);
  });
});

describe("reranking", () => {
  const documents = ["1", { text: "3", id: "c" }, "2", "3 too"];

  test("version 1 gives the best first, with the documents as they came", async () => {
    expect(await post("/v1/rerank", { query: "q", documents, top_n: 3 })).toMatchObject({
      model: "scores",
      results: [
        { index: 1, relevance_score: 3, document: { text: "3", id: "c" } },
        { index: 3, relevance_score: 3, document: { text: "3 too" } },
        { index: 2, relevance_score: 2 },
      ],
      usage: { total_tokens: 4 },
      meta: { api_version: { version: "1" } },
    });
  });

  test("version 2 leaves them out, and max_tokens_per_doc asks for truncation", async () => {
    const { results, headers } = await post("/v2/rerank", {
      query: "q",
      documents: ["1"],
      max_tokens_per_doc: 9,
      priority: 2,
      instruction: "Find recipes",
    });
    expect(results).toEqual([{ index: 0, relevance_score: 1 }]);
    expect(sent).toMatchObject({ maxTokensPerDoc: 9, truncation: Truncation.END, topN: 0 });
    expect(headers.get("x-stator-ignored")).toBe("priority, instruction");
  });

  test("rank_fields picks what the model reads", async () => {
    await post("/v1/rerank", {
      query: "q",
      documents: [{ title: "A", year: 1, id: 2 }],
      rank_fields: ["year", "title"],
    });
    expect(sent.documents).toEqual(["year: 1\ntitle: A"]);
  });

  test.each([
    [{ documents: ["a", "long"] }, "documents[1] has 600 tokens"],
    [{ documents: [{ image: "a" }] }, 'documents[0] must have a "text"'],
    [{ query: "q".repeat(70_000) }, "query must have at most 65536 characters"],
    [{ model: "vectors" }, "which only makes embeddings"],
  ])("refuses bad input where Cohere's and Jina's clients look (%#)", async (body, words) => {
    const text = expect.stringContaining(words);
    expect(await post("/v2/rerank", { query: "q", documents, ...body })).toMatchObject({
      status: 400,
      message: text,
      detail: text,
    });
  });
});

test("the lists of models say what each does, and a chat with an embedder is refused", async () => {
  expect((await openai.models.list()).data).toMatchObject([
    { id: "chat", kinds: ["chat", "completions"] },
    { id: "scores", kinds: ["rerank"] },
    { id: "vectors", kinds: ["embeddings"], dimensions: 3, prompt_names: ["query"], max_model_len: 512 },
  ]);
  const messages = [{ role: "user", content: "Hi" }];
  for (const path of ["/v1/chat/completions", "/v1/messages", "/tokenize"]) {
    const { status, error } = await post(path, { model: "vectors", messages, max_tokens: 1 });
    expect([status, error.message]).toEqual([400, expect.stringContaining("which only makes embeddings")]);
  }
});

test("the metrics and the dashboard count the work", async () => {
  const { headers: own } = await embed({ input: ["a", "b"] });
  expect(await (await get("/metrics")).text()).toMatch(/^stator_embedded_inputs_total\{model="vectors"} [1-9]/m);
  const { chatModels, recent, lastMinute } = await (await get("/v1/dashboard")).json();
  expect(chatModels).toEqual(["chat"]);
  expect(recent[0]).toMatchObject({
    requestId: own.get("x-request-id"),
    inputs: 2,
    routes: [{ workerId: own.get("x-stator-worker") }],
  });
  expect(lastMinute).toMatchObject({ hitRate: null, inputsPerSecond: expect.toSatisfy((rate) => rate > 0) });
});

describe("EmbedService on the public port", () => {
  function clientOf(service, to = gateway) {
    const sessionManager = new Http2SessionManager(to.url);
    onTestFinished(() => sessionManager.abort());
    return createClient(service, createGrpcTransport({ baseUrl: to.url, sessionManager }));
  }

  test("gives vectors in either form, and ranks", async () => {
    const client = clientOf(EmbedService);
    expect(await client.embed({ texts: ["4", "5"] }, { headers })).toMatchObject({
      embeddings: [{ values: [4, 1, 1] }, { values: [5, 1, 1] }],
      ...{ dimensions: 3, promptTokens: 2, routes: [{ model: "vectors", fingerprint: "first" }] },
    });
    const { packed, embeddings } = await client.embed({ texts: ["4", "-5"], packed: true, dimensions: 1 }, { headers });
    expect([Buffer.from(packed).toString("hex"), embeddings]).toEqual(["0000803f000080bf", []]);
    const { results } = await client.rerank({ documents: ["1", "3", "2"], topN: 2 }, { headers });
    expect(results.map(({ index }) => index)).toEqual([1, 2]);
    const { models } = await clientOf(ModelService).listModels({ model: "vectors" }, { headers });
    expect(models).toMatchObject([{ kinds: [ModelKind.EMBEDDINGS], dimensions: 3 }]);
  });

  test("shares a key's limits with HTTP, and counts the response against memory before any work", async () => {
    await local.custom(undefined, { ...EMBEDDER_CARD, name: "wide", dimensions: 65_536 });
    const limited = await local.gateway({ apiKey: KEY, rateLimit: 3 });
    const client = clientOf(EmbedService, limited);
    const request = { model: "vectors", texts: ["a", "b", "c", "d"] };
    await expect(client.embed(request)).rejects.toMatchObject({ code: Code.Unauthenticated });
    expect((await postJson(`${limited.url}/v1/embeddings`, { input: "a" })).status).toBe(401);
    const wide = { model: "wide", texts: new Array(2048).fill("a") };
    await expect(client.embed(wide, { headers })).rejects.toThrow("packed must be true");
    await expect(client.embed({ ...wide, packed: true }, { headers })).rejects.toThrow(
      /its response must take at most/,
    );
    expect((await post("/v1/embeddings", { model: "vectors", input: request.texts }, limited)).status).toBe(200);
    await expect(client.embed(request, { headers })).rejects.toMatchObject({ code: Code.ResourceExhausted });
    expect(limited.service.requests.size).toBe(0);
  });
});

test("an embedder that has just lost its last worker is worth another try, beside a chat model", async () => {
  const own = new LocalMesh();
  onTestFinished(() => own.close());
  async function* chat() {
    yield { text: "Hello" };
  }
  await own.custom(chat, { name: "chat", input: ModelInput.TEXT, tokenizer: undefined });
  const worker = await own.custom(chat, EMBEDDER_CARD);
  const front = await own.gateway();
  await worker.drain(0);
  await expect.poll(() => front.catalog.pools).toHaveLength(1);
  const error = { message: 'the model "vectors" has no ready worker' };
  for (const model of ["vectors", undefined])
    expect(await post("/v1/embeddings", { input: "a", model }, front)).toMatchObject({ status: 503, error });
  expect((await post("/v1/embeddings", { input: "a", model: "other" }, front)).status).toBe(404);
  expect((await post("/v1/rerank", { query: "q", documents: ["a"] }, front)).status).toBe(400);
});

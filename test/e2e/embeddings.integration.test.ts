import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import OpenAI from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { expectNothingLeft } from "../gateway/leftovers.js";
import { lacksPython, PYTHON } from "../support/python.js";
import { postJson } from "../support/requests.js";
import { EMBEDDER, RERANKER } from "../support/scripted-rows.js";
import { range } from "../support/sim-scheduler.js";
import { killAll, MODEL, meshOf, readyWorkers, runStator, StatorProcess } from "../support/stator-process.js";
import { startCollector } from "../telemetry/otlp-collector.js";

const WORDS = "river bread Paris engine violin winter garden doctor planet market".split(" ");
/** 64 texts of mixed lengths, and a batch in which each comes 32 times in a scrambled order. */
const DISTINCT = range(64).map(
  (number) =>
    `${number} ${range(1 + (number % 8), number)
      .map((at) => WORDS[at % 10])
      .join(" ")}`,
);
const PICKS = range(2048).map((number) => (number * 37 + (number >> 6)) % 64);

let folder: string;
let collector;
let up;
let openai: OpenAI;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "stator-embeddings-"));
  collector = await startCollector();
  const services = {
    chat: { role: "worker", model: MODEL, engine: "sim" },
    embed: { role: "worker", model: EMBEDDER, replicas: 2 },
    rerank: { role: "worker", model: RERANKER },
  };
  await writeFile(join(folder, "mesh.yaml"), JSON.stringify({ common: { precision: "f32" }, services }));
  up = new StatorProcess([
    "up",
    "-f",
    join(folder, "mesh.yaml"),
    "--port=0",
    "--mesh-port=0",
    "--otlp-endpoint",
    collector.url,
  ]);
  [, up.url] = await up.waitFor(/Stator is ready: .* at (\S+)/, 280_000);
  openai = new OpenAI({ baseURL: `${up.url}/v1`, apiKey: "none", maxRetries: 0 });
});
afterAll(async () => {
  await up?.kill("SIGTERM");
  await killAll();
  collector.close();
  await rm(folder, { recursive: true });
});

const embed = async (input, fields = {}) =>
  (await openai.embeddings.create({ model: EMBEDDER, input, ...fields })).data.map(({ embedding }) => embedding);
const post = async (path, body, headers = {}) => (await postJson(up.url + path, body, { headers })).json();
const distance = (a: number[], b: number[]) => Math.hypot(...a.map((value, at) => value - b[at]));
const embedders = async () => (await readyWorkers(up)).filter(({ model }) => model === EMBEDDER);

test("one mesh embeds, reranks and chats, and no request need name its model", async () => {
  const [query, ...documents] = ["Where is Paris?", "Bread is made of flour.", "Paris is the capital of France."];
  const [asked, far, near] = (await post("/v1/embeddings", { input: [query, ...documents] })).data.map(
    (each) => each.embedding,
  );
  expect(asked).toHaveLength(384);
  expect(distance(asked, near)).toBeLessThan(distance(asked, far) - 0.3);
  expect(await post("/v2/rerank", { query, documents, top_n: 1 })).toMatchObject({
    model: RERANKER,
    results: [{ index: 1 }],
  });
  expect(await runStator(["chat", "--url", up.url, "--max-tokens=2", "Hi"])).toMatchObject({ code: 0 });
});

test("long text is refused, or truncated at the end that is asked for", async () => {
  const [head, tail] = ["river ".repeat(254), "bread ".repeat(254)];
  await expect(embed(["short", head + tail])).rejects.toMatchObject({
    status: 400,
    code: "context_length_exceeded",
    message: expect.stringContaining("input[1] has 510 tokens, and the limit is 256"),
  });
  const huge = "garden ".repeat(50_000);
  expect(await embed(head + huge, { truncate: true })).toEqual(await embed(head));
  expect(await embed(huge + tail, { truncate: "START" })).toEqual(await embed(tail));
  expect(await embed(head + tail, { truncate_prompt_tokens: 4 })).toEqual(await embed("river river"));
  const scores = async (document, fields) =>
    (await post("/v2/rerank", { query: "a", documents: [document], ...fields })).results;
  expect(await scores(head + huge, { max_tokens_per_doc: 2 })).toEqual(await scores("river river", {}));
});

test("the model's own token ids give the vector of their text, and tiktoken's are refused", async () => {
  expect(await embed([101, 7592, 2088, 102])).toEqual(await embed("hello world"));
  await expect(embed([[15339, 1917]])).rejects.toThrow("check_embedding_ctx_length=False");
});

test.skipIf(lacksPython("cohere", "langchain_openai", "litellm"))(
  "Cohere's SDK and LiteLLM rerank, and LangChain gets the right vector or is told what to set",
  async () => {
    const script = fileURLToPath(new URL("retrieval_clients.py", import.meta.url));
    // Without these LiteLLM downloads its table of prices and its list of Anthropic's headers.
    const env = { HOME: folder, LITELLM_LOCAL_MODEL_COST_MAP: "True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True" };
    const { stdout } = await promisify(execFile)(PYTHON, [script, up.url, EMBEDDER, RERANKER], { env });
    expect(JSON.parse(stdout)).toEqual({
      "cohere v1": [
        [1, "Paris is the capital of France."],
        [2, "Lyon is in France."],
      ],
      "cohere v2": [1, 2, 0],
      "cohere refusal": expect.stringContaining("which only makes embeddings"),
      "litellm jina_ai": [1, 2],
      "litellm cohere": [1, 2],
      "litellm hosted_vllm": [1, 2],
      "langchain defaults": [
        expect.stringMatching(/special tokens.*check_embedding_ctx_length=False/),
        expect.stringMatching(/vocabulary size.*check_embedding_ctx_length=False/),
      ],
      "langchain text": (await embed("Where is Paris?"))[0],
    });
  },
);

test("stator conformance passes the workers that embed and rerank", async () => {
  const [, meshAddress] = /mesh="(\S+)"/.exec(up.output);
  const workers = await readyWorkers(up);
  const check = async (name: string) => {
    const { address } = workers.find(({ model }) => model === name);
    const { code, stdout } = await runStator(["conformance", address, "--join", meshAddress]);
    expect([code, stdout]).toEqual([0, expect.stringContaining(" 0 failed, 0 skipped")]);
  };
  await Promise.all([check(EMBEDDER), check(RERANKER)]);
});

test("a trace follows a request to its worker", async () => {
  const traceId = "ab".repeat(16);
  await post("/v1/embeddings", { input: "a" }, { traceparent: `00-${traceId}-00f067aa0ba902b7-01` });
  const spans = () => collector.spans().filter((span) => span.traceId === traceId);
  await expect.poll(spans).toHaveLength(3);
  const parents = spans().map(({ name, parentId }) => [name, spans().find(({ id }) => id === parentId)?.name]);
  expect(Object.fromEntries(parents)).toEqual({ request: undefined, part: "request", embed: "part" });
});

test.each([
  ["SIGKILL", true],
  ["SIGTERM", false],
])("%s to a worker during a batch of 2,048 loses no input and changes no order", async (signal, isLoss) => {
  await expect.poll(embedders, { timeout: 90_000 }).toHaveLength(2);
  const alone = (await Promise.all(DISTINCT.map((text) => embed(text)))).flat();
  const failovers = async () => (await meshOf(up)).gateways[0].stats.failovers;
  const before = await failovers();
  const batch = embed(PICKS.map((pick) => DISTINCT[pick]));
  let victim;
  await expect
    .poll(async () => (victim = (await embedders()).find(({ stats }) => stats.waitingInputs > 0)))
    .toBeDefined();
  process.kill(victim.pid, signal);
  const vectors = await batch;
  expect(vectors).toHaveLength(2048);
  expect(Math.max(...vectors.map((vector, at) => distance(vector, alone[PICKS[at]])))).toBeLessThan(1e-4);
  expect((await failovers()) > before).toBe(isLoss);
  await expectNothingLeft(up);
});

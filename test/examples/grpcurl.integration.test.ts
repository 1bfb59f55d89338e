import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { postJson } from "../support/requests.js";
import { EMBEDDER, RERANKER } from "../support/scripted-rows.js";
import { MODEL } from "../support/stator-process.js";
import { runShell, shellBlocks } from "./support/shell-blocks.js";

const RECIPES = shellBlocks("docs/reference/api/grpcurl.md");
const local = new LocalMesh();
let worker;
let gateway;

/** grpcurl indents, so a brace at the start of a line begins a message. */
const messagesOf = (stdout: string) => stdout.split(/^(?=\{)/m).map((text) => JSON.parse(text));
const outputsOf = (stdout: string) => messagesOf(stdout).flatMap(({ output, outputs }) => outputs ?? [output]);
const textOf = (stdout: string) =>
  outputsOf(stdout)
    .map(({ text }) => text ?? "")
    .join("");

const CHECKS: Record<string, (stdout: string) => void> = {
  "List the services": (stdout) =>
    expect(stdout.split("\n")).toEqual(expect.arrayContaining(["grpc.health.v1.Health", "stator.v1.GenerateService"])),
  "Describe a message": (stdout) => expect(stdout).toContain("string request_id = 1"),
  "Check health": (stdout) => expect(JSON.parse(stdout)).toEqual({ status: "SERVING" }),
  "List the models": (stdout) =>
    expect(JSON.parse(stdout).models).toEqual([
      { name: MODEL, contextLength: 4096, kinds: ["MODEL_KIND_CHAT", "MODEL_KIND_COMPLETIONS"] },
      { name: RERANKER, contextLength: 512, kinds: ["MODEL_KIND_RERANK"] },
      expect.objectContaining({
        name: EMBEDDER,
        contextLength: 256,
        kinds: ["MODEL_KIND_EMBEDDINGS"],
        dimensions: 384,
      }),
    ]),
  "Count tokens": (stdout) =>
    expect(JSON.parse(stdout)).toMatchObject({
      count: 5,
      tokenIds: [504, 3575, 282, 4649, 314],
      tokenStrings: ["The", "Ġcapital", "Ġof", "ĠFrance", "Ġis"],
    }),
  "Turn token ids into text": (stdout) => expect(JSON.parse(stdout)).toEqual({ text: "The capital of France is" }),
  "See the mesh": (stdout) =>
    expect(JSON.parse(stdout).instances).toContainEqual(
      expect.objectContaining({ id: worker.id, state: "INSTANCE_STATE_READY" }),
    ),
  "See a gateway's last requests": (stdout) =>
    expect(JSON.parse(stdout).recent.at(-1)).toMatchObject({ promptTokens: 40, outcome: "ok" }),
  "Continue text"(stdout) {
    expect(textOf(stdout)).toBe(" four, five,");
    expect(outputsOf(stdout)[0].route.workerId).toBe(worker.id);
    expect(outputsOf(stdout).at(-1).finish.reason).toBe("FINISH_REASON_LENGTH");
  },
  Chat: (stdout) => expect(textOf(stdout)).toBe("The capital of France is Paris."),
  "Send token ids": (stdout) => expect(textOf(stdout)).toBe(" Paris"),
  "Run several requests, and cancel one"(stdout) {
    expect(Object.fromEntries(outputsOf(stdout).map((output) => [output.requestId, output]))).toMatchObject({
      long: { error: { code: "ERROR_CODE_CANCELED" } },
      short: { finish: { usage: { completionTokens: 3 } } },
      bad: { error: { code: "ERROR_CODE_INVALID_ARGUMENT", field: "temperature" } },
    });
  },
  "Get JSON that fits a schema": (stdout) => expect(JSON.parse(textOf(stdout))).toEqual({ city: "Paris" }),
  "Call a tool"(stdout) {
    const pieces = outputsOf(stdout).flatMap(({ toolCalls }) => toolCalls ?? []);
    expect(pieces[0].name).toBe("weather");
    expect(JSON.parse(pieces.map((piece) => piece.arguments ?? "").join(""))).toEqual({ city: "Paris" });
    expect(outputsOf(stdout).at(-1).finish.reason).toBe("FINISH_REASON_TOOL_CALLS");
  },
  "Get log probabilities"(stdout) {
    const [{ top, ...picked }] = outputsOf(stdout)[0].logprobs;
    expect(atob(picked.piece)).toBe(" four");
    expect(picked.logprob).toBeLessThan(0);
    expect(top).toEqual([picked, expect.anything(), expect.anything()]);
  },
  "Embed texts": (stdout) =>
    expect(JSON.parse(stdout).embeddings.map(({ values }) => Math.hypot(...values))).toEqual([
      expect.closeTo(1),
      expect.closeTo(1),
    ]),
  "Rerank documents": (stdout) => expect(JSON.parse(stdout).results.map(({ index }) => index)).toEqual([1, undefined]),
  "Watch the mesh": (stdout) =>
    expect(messagesOf(stdout)[0].instances.find(({ id }) => id === worker.id)).toMatchObject({
      address: worker.address,
      card: { name: MODEL },
    }),
  "Find the best worker"(stdout) {
    expect(JSON.parse(stdout)).toMatchObject({ workerId: worker.id, overlapTokens: 32 });
    expect(JSON.parse(stdout).bookingId).toBeUndefined();
  },
  "Follow a worker's KV events": (stdout) =>
    expect(messagesOf(stdout)[0].snapshot.blockHashes).toContain("13769157705258532664"),
  "Ask an instance for its status": (stdout) => expect(JSON.parse(stdout)).toMatchObject({ draining: false }),
};

test("every recipe has a check", () => {
  expect(RECIPES.map(({ heading }) => heading)).toEqual(Object.keys(CHECKS));
});

describe.skipIf(lacks("grpcurl"))("docs/reference/api/grpcurl.md", () => {
  beforeAll(async () => {
    worker = await local.worker({ engine: "onnx", kvCacheTokens: 4096 });
    for (const model of [EMBEDDER, RERANKER]) await local.worker({ engine: "onnx", model });
    gateway = await local.gateway();
    const prompt = Array.from({ length: 40 }, (_, index) => index);
    await postJson(`${gateway.url}/v1/completions`, { prompt, max_tokens: 1 });
  });
  afterAll(() => local.close());

  test.concurrent.for(RECIPES)("$heading", async ({ heading, script }, { expect }) => {
    const ports = { 8000: gateway.address.split(":")[1], 7000: gateway.service.address.split(":")[1] };
    const { code, stdout, stderr } = await runShell(script.replace(/(?<=localhost:)\d+/g, (port) => ports[port]));
    if (script.includes("-max-time")) expect(stderr).toContain("DeadlineExceeded");
    else expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
    CHECKS[heading](stdout);
  });
});

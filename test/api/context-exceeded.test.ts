import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { afterAll, beforeAll, expect, test } from "vitest";
import { contextExceeded } from "../../src/common/stator-error.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { promptTooLong } from "../../src/request/request-rules.js";
import { LocalMesh } from "../support/local-mesh.js";
import { collect, postJson, tokenInput } from "../support/requests.js";
import { refusal } from "./openai/stub-edge.js";

const REASON = "context_length_exceeded";
const local = new LocalMesh();
const tooMany = Array(300).fill(5);
let gateway;

beforeAll(async () => {
  await local.worker({ servedModelName: "sim", kvCacheTokens: 256 });
  const refuses = () => {
    throw promptTooLong("prompt", 9, 8);
  };
  await local.custom(refuses, { name: "refuses" });
  const terse = () => {
    throw contextExceeded(undefined, "no room");
  };
  await local.custom(terse, { name: "terse" });
  gateway = await local.gateway();
});
afterAll(() => local.close());

const chat = (content) => ({ messages: [{ role: "user", content }] });

test.each([
  ["too many tokens", { prompt: tooMany }, "prompt", "256 tokens. However, your prompt resulted in 300 tokens"],
  ["a prompt of a batch", { prompt: [[5], tooMany], stream: true }, "prompt[1]", "256 tokens. However, your prompt[1]"],
  ["too many characters", chat("x".repeat(9000)), "messages", "256 tokens. However, the prompt has 9000 characters"],
  [
    "a worker's refusal",
    { model: "refuses", ...chat("Hi") },
    "messages",
    "8 tokens. However, your messages resulted in 9",
  ],
  ["a refusal with no sizes", { model: "terse", prompt: [5] }, "prompt", "exceeded: no room"],
])("%s has OpenAI's code and words over HTTP", async (_, body, param, words) => {
  const route = "messages" in body ? "chat/completions" : "completions";
  const response = await postJson(`${gateway.url}/v1/${route}`, { model: "sim", ...body });
  const message = expect.stringContaining(`This model's maximum context length is ${words}`);
  expect(await refusal(response)).toMatchObject({ status: 400, code: REASON, param, message });
});

test("another fault has no such code", async () => {
  const response = await postJson(`${gateway.url}/v1/completions`, { model: "sim", prompt: [] });
  expect(await refusal(response)).toMatchObject({ status: 400, code: null });
});

test("gRPC has the reason in an error output, and in a failed call's trailers", async () => {
  const client = createClient(GenerateService, createGrpcTransport({ baseUrl: gateway.url }));
  const start = { model: "sim", input: tokenInput(tooMany) };
  async function* commands() {
    yield { command: { case: "start", value: start } };
  }
  const error = { reason: REASON, overflow: { promptTokens: 300, contextLength: 256, isLowerBound: false } };
  expect(await collect(client.generate(commands()))).toMatchObject([{ outputs: [{ error }] }]);
  const failure = await collect(client.generateOne({ start })).catch((error) => error);
  expect(failure.metadata.get("x-stator-error-reason")).toBe(REASON);
});

import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { afterAll, beforeAll, expect, test } from "vitest";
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
  gateway = await local.gateway();
});
afterAll(() => local.close());

test.each([
  ["too many tokens", "completions", { prompt: tooMany }, REASON],
  ["one long prompt of a batch", "completions", { prompt: [[5], tooMany], stream: true }, REASON],
  ["too many characters", "chat/completions", { messages: [{ role: "user", content: "x".repeat(9000) }] }, REASON],
  ["a worker's refusal", "completions", { model: "refuses", prompt: [5] }, REASON],
  ["another fault", "completions", { prompt: [] }, null],
])("%s has its code over HTTP", async (_, route, body, code) => {
  const response = await postJson(`${gateway.url}/v1/${route}`, { model: "sim", ...body });
  expect(await refusal(response)).toMatchObject({ status: 400, code });
});

test("gRPC has the reason in an error output, and in a failed call's trailers", async () => {
  const client = createClient(GenerateService, createGrpcTransport({ baseUrl: gateway.url }));
  const start = { model: "sim", input: tokenInput(tooMany) };
  async function* commands() {
    yield { command: { case: "start", value: start } };
  }
  expect(await collect(client.generate(commands()))).toMatchObject([{ outputs: [{ error: { reason: REASON } }] }]);
  const failure = await collect(client.generateOne({ start })).catch((error) => error);
  expect(failure.metadata.get("x-stator-error-reason")).toBe(REASON);
});

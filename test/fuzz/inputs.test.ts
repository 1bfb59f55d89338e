import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { create, fromBinary, fromJson, toBinary } from "@bufbuild/protobuf";
import { Client, credentials, status } from "@grpc/grpc-js";
import fc from "fast-check";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import {
  ErrorCode,
  GenerateRequestSchema,
  GenerateResponseSchema,
  StartSchema,
} from "../../src/gen/stator/v1/generate_pb.js";
import { LocalMesh } from "../support/local-mesh.js";
import { postJson } from "../support/requests.js";
import { EMBEDDER, RERANKER } from "../support/scripted-rows.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";
import { EMBEDDINGS_BODIES, RERANK_BODIES } from "./embed-requests.js";
import { CHAT_BODIES, COMPLETION_BODIES, STARTS } from "./good-requests.js";
import { MESSAGES_BODIES } from "./messages-requests.js";
import { damaged, mutated } from "./mutations.js";
import { RESPONSES_BODIES } from "./responses-bodies.js";

/** STATOR_FUZZ_RUNS makes a longer search. */
const runs = { numRuns: Number(process.env.STATOR_FUZZ_RUNS ?? 200), endOnFailure: true };
const timeout = 600 * runs.numRuns;
const local = new LocalMesh();
let folder: string;
let worker;
let gateway;

beforeAll(async () => {
  folder = await writeTinyChatModel(await mkdtemp(join(tmpdir(), "stator-fuzz-")), 1024);
  worker = await local.worker({ model: folder, servedModelName: "tiny", engine: "onnx", precision: "f32" });
  await local.worker({ model: EMBEDDER, servedModelName: "vectors", engine: "onnx" });
  await local.worker({ model: RERANKER, servedModelName: "scores", engine: "onnx" });
  gateway = await local.gateway();
});
afterEach(async () => {
  await expect.poll(() => worker.stats()).toMatchObject({ running: 0, waiting: 0, usedBlocks: 0 });
  expect((await postJson(`${gateway.url}/v1/completions`, { prompt: "a", max_tokens: 1 })).status).toBe(200);
});
afterAll(async () => {
  await local.close();
  await rm(folder, { recursive: true });
});

describe.each([
  ["/v1/chat/completions", CHAT_BODIES],
  ["/v1/completions", COMPLETION_BODIES],
  ["/v1/messages", MESSAGES_BODIES],
  ["/v1/messages/count_tokens", MESSAGES_BODIES],
  ["/v1/embeddings", EMBEDDINGS_BODIES],
  ["/v1/rerank", RERANK_BODIES],
  ["/v1/responses", RESPONSES_BODIES],
  ["/v1/responses/input_tokens", RESPONSES_BODIES],
])("%s", (path, bodies) => {
  async function statusOf(body) {
    const response = await fetch(gateway.url + path, { method: "POST", body });
    const text = await response.text();
    expect([200, 400, 404], text).toContain(response.status);
    expect(text).not.toMatch(/"(server|api)_error"/);
    return response.status;
  }

  test("answers or refuses any JSON", { timeout }, async () => {
    for (const body of bodies) expect(await statusOf(JSON.stringify(body))).toBe(200);
    const statuses = new Set();
    await fc.assert(
      fc.asyncProperty(mutated(bodies), async (body) => void statuses.add(await statusOf(JSON.stringify(body)))),
      runs,
    );
    expect([...statuses]).toEqual(expect.arrayContaining([200, 400]));
  });

  test("answers or refuses any bytes", { timeout }, async () => {
    const bytes = damaged(bodies.map((body) => Buffer.from(JSON.stringify(body))));
    await fc.assert(
      fc.asyncProperty(bytes, async (body) => void (await statusOf(body))),
      runs,
    );
  });
});

function encode(json): Uint8Array | undefined {
  try {
    const command = { case: "start" as const, value: fromJson(StartSchema, json) };
    return toBinary(GenerateRequestSchema, create(GenerateRequestSchema, { command }));
  } catch {
    return undefined;
  }
}

describe.each([
  ["the public port", () => gateway.address],
  ["a gateway's mesh port", () => gateway.service.address],
  ["a worker's port", () => worker.address],
])("Generate on %s", (_, addressOf) => {
  let client: Client;
  beforeAll(() => {
    client = new Client(addressOf(), credentials.createInsecure());
  });
  afterAll(() => client.close());

  /** Sends bytes as they are. */
  async function expectAnswerOrRefusal(bytes: Uint8Array) {
    const call = client.makeBidiStreamRequest(
      "/stator.v1.GenerateService/Generate",
      (message: Uint8Array) => Buffer.from(message),
      (message) => fromBinary(GenerateResponseSchema, message),
    );
    call.end(bytes);
    const outputs = [];
    try {
      for await (const response of call) outputs.push(...response.outputs);
    } catch (error) {
      // gRPC's own rule for a message that cannot be decoded.
      expect(error.code).toBeOneOf([status.INTERNAL, status.INVALID_ARGUMENT]);
      expect(() => fromBinary(GenerateRequestSchema, bytes), error.message).toThrow();
      return;
    }
    const { INVALID_ARGUMENT, UNIMPLEMENTED, NOT_FOUND, DEADLINE_EXCEEDED } = ErrorCode;
    for (const { error } of outputs.filter(({ error }) => error))
      expect(error.code, error.message).toBeOneOf([INVALID_ARGUMENT, UNIMPLEMENTED, NOT_FOUND, DEADLINE_EXCEEDED]);
  }

  test("answers or refuses any Start", { timeout }, async () => {
    const starts = mutated(STARTS).map(encode).filter(Boolean);
    await fc.assert(fc.asyncProperty(starts, expectAnswerOrRefusal), runs);
  });

  test("answers or refuses any bytes", { timeout }, async () => {
    await fc.assert(fc.asyncProperty(damaged(STARTS.map(encode)), expectAnswerOrRefusal), runs);
  });
});

import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport, createGrpcWebTransport } from "@connectrpc/connect-node";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Mailbox } from "../../../src/common/mailbox.js";
import { ErrorCode } from "../../../src/gen/stator/v1/generate_pb.js";
import { Code, FinishReason, GenerateService } from "../../../src/index.js";
import { GrpcChannel } from "../../../src/rpc/grpc-channel.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { chatInput, collect, readAnswer, textInput, tokenInput } from "../../support/requests.js";
import { tokenizer } from "../../support/scripted-model.js";

const local = new LocalMesh();
let gateway;
let worker;
beforeAll(async () => {
  worker = await local.worker();
  gateway = await local.gateway();
});
afterAll(() => local.close());

const over = (transport, httpVersion) => () =>
  createClient(GenerateService, transport({ baseUrl: gateway.url, httpVersion }));
const STREAMING = {
  gRPC: over(createGrpcTransport, "2"),
  "Connect on HTTP/2": over(createConnectTransport, "2"),
  "grpc-js on the public port": () => new GrpcChannel(gateway.address).client(GenerateService),
  "grpc-js on the mesh port": () => new GrpcChannel(gateway.service.address).client(GenerateService),
};
const CLIENTS = {
  ...STREAMING,
  "gRPC-Web": over(createGrpcWebTransport, "1.1"),
  "Connect on HTTP/1.1": over(createConnectTransport, "1.1"),
};
const request = (changes) => ({ input: textInput("Hello"), maxTokens: 4, sampling: { temperature: 0 }, ...changes });
const start = (changes) => ({ command: { case: "start", value: request(changes) } });
/** The simulated engine needs over a minute for this, which is longer than a poll waits. */
const ENDLESS = { maxTokens: 8000 };

/** Connect's client wants an iterator that has `throw`. */
async function* asGenerator(commands) {
  yield* commands;
}

describe.each(Object.keys(CLIENTS))("GenerateOne by %s", (name) => {
  const answerTo = async (changes) =>
    readAnswer((await collect(CLIENTS[name]().generateOne({ start: request(changes) }))).map(({ output }) => output));

  test("takes chat, text or the token ids of either", async () => {
    const chat = await answerTo({ input: chatInput("Hello") });
    expect(chat.finish).toMatchObject({ reason: FinishReason.LENGTH, usage: { completionTokens: 4 } });
    const chatIds = await tokenizer.encodeChat([{ role: "user", content: "Hello" }]);
    expect((await answerTo({ input: tokenInput(chatIds) })).text).toBe(chat.text);
    expect((await answerTo({ input: tokenInput(await tokenizer.encodeText("Hello")) })).text).toBe(
      (await answerTo({})).text,
    );
  });

  test("fails with the error's own status and message", async () => {
    const failure = {
      code: Code.InvalidArgument,
      message: expect.stringContaining("top_p must be from 0 to 1, got 7"),
    };
    await expect(answerTo({ sampling: { topP: 7 } })).rejects.toMatchObject(failure);
  });

  test("a deadline reaches the engine", async () => {
    const call = CLIENTS[name]().generateOne({ start: request(ENDLESS) }, { timeoutMs: 200 });
    await expect(collect(call)).rejects.toMatchObject({ code: Code.DeadlineExceeded });
    await expect.poll(() => worker.requests.size).toBe(0);
  });
});

describe.each(Object.keys(STREAMING))("Generate by %s", (name) => {
  test("runs requests side by side, ends each on its own terms, and ends after a half-close", async () => {
    const commands = new Mailbox();
    commands.push(start({ requestId: "good" }));
    commands.push(start({ requestId: "bad", maxTokens: 0 }));
    commands.push(start({ requestId: "late", ...ENDLESS, timeoutMs: 50 }));
    commands.push(start({ requestId: "cancelled", ...ENDLESS }));
    commands.push(start({ requestId: "cancelled" }));
    const endings = {};
    for await (const { outputs } of STREAMING[name]().generate(asGenerator(commands))) {
      for (const { requestId, finish, error } of outputs) {
        expect(endings[requestId]).toBeUndefined();
        if (finish || error) endings[requestId] = error ? ErrorCode[error.code] : "finished";
        if (!finish) continue;
        commands.push({ command: { case: "cancel", value: { requestId: "cancelled" } } });
        commands.close();
      }
    }
    expect(endings).toEqual({
      good: "finished",
      bad: "INVALID_ARGUMENT",
      late: "DEADLINE_EXCEEDED",
      cancelled: "CANCELED",
      "": "INVALID_ARGUMENT",
    });
    await expect.poll(() => worker.requests.size).toBe(0);
  });

  test("a client that leaves takes its requests with it", async () => {
    const commands = new Mailbox();
    const leave = new AbortController();
    commands.push(start(ENDLESS));
    await STREAMING[name]().generate(asGenerator(commands), { signal: leave.signal })[Symbol.asyncIterator]().next();
    expect(worker.requests.size).toBe(1);
    leave.abort();
    await expect.poll(() => worker.requests.size + gateway.service.requests.size).toBe(0);
  });
});

test("a worker sends one message for each engine step", async () => {
  const commands = ["a", "b", "c"].map((requestId) => start({ requestId, input: tokenInput([9]), maxTokens: 30 }));
  const messages = await collect(new GrpcChannel(worker.address).client(GenerateService).generate(commands));
  expect(Math.max(...messages.map(({ outputs }) => outputs.length))).toBeGreaterThanOrEqual(3);
  expect(messages.length).toBeLessThan(45);
});

test("an instance refuses calls that were meant for the last owner of its port", async () => {
  const client = new GrpcChannel(worker.address, { instanceId: "dead-1" }).client(GenerateService);
  await expect(collect(client.generateOne({}))).rejects.toThrow(`this address now belongs to ${worker.id}`);
});

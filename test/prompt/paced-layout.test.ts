import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test, vi } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { Thread } from "../../src/common/thread.js";
import { ChatSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { buildChatPromptPaced } from "../../src/prompt/chat-prompt.js";
import { HELLO, hermes, modelOf, promptOf, TOOLS } from "../support/chats.js";

const paced = (model, chat, signal = new AbortController().signal) =>
  buildChatPromptPaced(create(ChatSchema, { messages: HELLO, ...chat }), undefined, model, signal);
const long = { messages: Array(1100).fill(HELLO[0]), tools: TOOLS };

function threadCalls() {
  const spy = vi.spyOn(Thread.prototype, "call");
  onTestFinished(() => spy.mockRestore());
  return spy.mock;
}

test("a chat that is long, or takes many steps, gets the same prompt from a thread", async () => {
  const { calls } = threadCalls();
  await paced(hermes, { tools: TOOLS });
  expect(calls).toHaveLength(0);
  expect((await paced(hermes, long)).prompt).toBe(promptOf(hermes, long).prompt);
  const loop = modelOf("{% for a in range(60000) %}{{ a if a > 59998 }}{% endfor %}");
  expect((await paced(loop, {})).prompt).toBe("59999");
  expect(calls).toHaveLength(2);
});

test("a template's refusal comes back from the thread as bad input", async () => {
  await expect(paced(modelOf("{{ raise_exception('no') }}"), { messages: long.messages })).rejects.toMatchObject({
    code: Code.InvalidArgument,
    field: "messages",
  });
});

test("a prompt that is too long comes back from the thread with its reason", async () => {
  const model = { ...modelOf("{{ 'x' * 1000000 }}{{ 'x' * 1000000 }}"), contextLength: 100 };
  await expect(paced(model, { messages: long.messages })).rejects.toMatchObject({ reason: "context_length_exceeded" });
});

test("the thread ends with its request, and the next chat gets another", async () => {
  const mock = threadCalls();
  const request = new AbortController();
  const endless = modelOf("{% for a in range(9999) %}{% for b in range(9999) %}{{ b }}{% endfor %}{% endfor %}");
  const ended = paced(endless, { messages: long.messages }, request.signal);
  request.abort(new Error("it ended"));
  await expect(ended).rejects.toThrow("it ended");
  expect(mock.contexts[0].hasEnded).toBe(true);
  expect((await paced(hermes, long)).prompt).toContain("Hello");
});

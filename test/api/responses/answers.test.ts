import fc from "fast-check";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { parseRequest } from "../../../src/api/responses/parse-request.js";
import { ResponseStore } from "../../../src/api/responses/response-store.js";
import { CONTEXT_EXCEEDED, Code, StatorError } from "../../../src/common/stator-error.js";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { ANYONE } from "../../../src/rpc/admission.js";
import { finish, refusal, SCORED_ANSWER, score, TOOL_ANSWER } from "../openai/stub-edge.js";
import { CUSTOM_ANSWER, crm, eventsIn, responsesEdge, weather } from "./responses-edge.js";

async function encoderFor(body) {
  const value = { input: "Hi", ...body };
  return (await parseRequest({ value, text: JSON.stringify(value) }, ANYONE, new ResponseStore())).encoder;
}

const textOf = (item) => item.arguments ?? item.input ?? item.content[0].text;

test("a stream, however it is cut up, gives the whole response and all that the model wrote", async () => {
  const pieces = fc.array(fc.string({ unit: "grapheme", minLength: 1, maxLength: 3 }), { minLength: 1, maxLength: 4 });
  const runs = fc.array(fc.tuple(fc.constantFrom("reasoning", "text", "weather", "crm__patch"), pieces), {
    minLength: 1,
  });
  const isCall = (kind) => !["reasoning", "text"].includes(kind);
  const TYPES = { reasoning: "reasoning", text: "message", weather: "function_call", crm__patch: "custom_tool_call" };
  const withoutIds = (response) =>
    JSON.stringify({ ...response, created_at: 0, completed_at: 0 }).replaceAll(response.id.slice(5), "");

  await fc.assert(
    fc.asyncProperty(runs, fc.constantFrom(FinishReason.STOP, FinishReason.LENGTH), async (all, reason) => {
      const said = all.filter(([kind], at) => isCall(kind) || kind !== all[at - 1]?.[0]);
      const outputs = said.flatMap(([kind, parts], index) => {
        if (!isCall(kind)) return parts.map((part) => ({ [kind]: part, logprobs: [score(part, -1)] }));
        const written = kind === "weather" ? parts : [...JSON.stringify({ input: parts.join("") })];
        const calls = [{ id: `c${index}`, name: kind }, ...written.map((part) => ({ arguments: part }))];
        return calls.map((call) => ({ toolCalls: [{ index, ...call }] }));
      });
      outputs.push({ finish: finish(reason) });
      const body = { tools: [weather, crm], store: false, top_logprobs: 1 };
      const [whole, streamed] = [await encoderFor(body), await encoderFor({ ...body, stream: true })];
      for (const output of outputs) whole.add(output);
      const response = JSON.parse(whole.end());
      const events = eventsIn(outputs.map((output) => streamed.encode(output)).join("") + streamed.end());

      expect(response.output.map((item) => [item.type, textOf(item)])).toEqual(
        said.map(([kind, parts]) => [TYPES[kind], parts.join("")]),
      );
      const last = events.at(-1);
      expect(last.type).toBe(reason === FinishReason.STOP ? "response.completed" : "response.incomplete");
      expect(withoutIds(last.response)).toBe(withoutIds(response));
      expect(events.map((event) => event.sequence_number)).toEqual([...events.keys()]);
      for (const [index, item] of last.response.output.entries()) {
        const own = events.filter((event) => event.output_index === index);
        expect([own[0].type, own[0].item.id]).toEqual(["response.output_item.added", item.id]);
        expect([own.at(-1).type, own.at(-1).item]).toEqual(["response.output_item.done", item]);
        const deltas = own.filter((event) => event.item_id === item.id && "delta" in event);
        expect(deltas.map(({ delta }) => delta).join("")).toBe(textOf(item));
        expect(deltas.flatMap(({ logprobs }) => logprobs ?? [])).toEqual(item.content?.[0].logprobs ?? []);
      }
    }),
    { numRuns: 50 },
  );
});

test("a call stays one item when text or another call comes in its middle", async () => {
  const begin = (index, json) => ({ toolCalls: [{ index, id: `c${index}`, name: "weather", arguments: json }] });
  const more = (index, json) => ({ toolCalls: [{ index, arguments: json }] });
  const outputs = [begin(0, "{}"), begin(1, '{"a"'), more(0, " "), { text: "x" }, begin(2, ""), more(1, ":1}")];
  const { create, stream } = await responsesEdge([...outputs, more(2, '{"b":2}'), { finish: {} }]);
  const done = (await stream()).filter(({ type }) => type === "response.output_item.done").map(({ item }) => item);
  for (const items of [(await create()).output, done]) {
    expect(items.map((item) => [item.call_id, textOf(item)])).toEqual([
      ["c0", "{}"],
      ["c1", '{"a":1}'],
      [undefined, "x"],
      ["c2", '{"b":2}'],
    ]);
  }
});

test("usage has every total, with cached and reasoning tokens", async () => {
  const { create } = await responsesEdge([
    { tokenIds: [1] },
    { tokenIds: [2, 3], reasoning: "Hm" },
    { tokenIds: [4], text: "Hi" },
    { tokenIds: [5], finish: { usage: { promptTokens: 40, completionTokens: 5, cachedTokens: 32 } } },
  ]);
  expect((await create()).usage).toEqual({
    input_tokens: 40,
    input_tokens_details: { cached_tokens: 32, cache_write_tokens: 0 },
    output_tokens: 5,
    output_tokens_details: { reasoning_tokens: 3 },
    total_tokens: 45,
  });
});

test("an answer that is cut short is incomplete, and keeps the scores of tokens that its text lagged", async () => {
  const { create } = await responsesEdge(SCORED_ANSWER);
  const response = await create({ include: ["message.output_text.logprobs"] });
  expect(response).toMatchObject({ status: "incomplete", incomplete_details: { reason: "max_output_tokens" } });
  const [{ status, content }] = response.output;
  expect([status, content[0].text]).toEqual(["incomplete", " aé!"]);
  expect(Buffer.from(content[0].logprobs.flatMap(({ bytes }) => bytes)).toString()).toBe(" aé!");
});

test.each([
  ['{"patch": "a"}', "a"],
  ['{"input": "a", "why": "b"}', "a"],
  ['{"a": "1", "b": "2"}', '{"a": "1", "b": "2"}'],
  ['{"input": "cut', '{"input": "cut'],
])("a custom call written as %s has the input %s", async (written, input) => {
  const { create } = await responsesEdge([{ toolCalls: [{ name: "crm__patch", arguments: written }], finish: {} }]);
  expect((await create({ tools: [crm] })).output).toMatchObject([{ namespace: "crm", name: "patch", input }]);
});

test("the Node SDK's stream helper follows every kind of item, with keep-alives anywhere", async () => {
  const custom = CUSTOM_ANSWER.map((output) => ({ ...output, toolCalls: [{ ...output.toolCalls[0], index: 2 }] }));
  const outputs = [...TOOL_ANSWER.map(({ finish: _, ...output }) => output), ...custom];
  const encoder = await encoderFor({ stream: true, tools: [weather, crm] });
  const text = outputs.map((output) => encoder.keepAlive() + encoder.encode(output)).join("") + encoder.end();
  expect(text.match(/^event: response.created/gm)).toHaveLength(1);

  const client = new OpenAI({ apiKey: "none", fetch: async () => new Response(text) });
  const stream = client.responses.stream({ input: "Hi" });
  const snapshots = [];
  stream.on("response.function_call_arguments.delta", ({ snapshot }) => snapshots.push(snapshot));
  const { output, output_text } = await stream.finalResponse();
  expect(snapshots).toEqual(['{"city":', '{"city":"Oslo"}', "{}"]);
  expect([output_text, output.at(-1).input]).toEqual(["Checking.", 'begin\n"é"']);
});

test("a failure in mid-stream is response.failed, with the answer so far, and is not stored", async () => {
  const { stream, url } = await responsesEdge(async function* () {
    yield { text: "Hal" };
    throw new StatorError(Code.Unavailable, "no worker is left");
  });
  const { type, response } = (await stream()).at(-1);
  expect([type, response.error]).toEqual(["response.failed", { code: "server_error", message: "no worker is left" }]);
  expect(response.output).toMatchObject([{ status: "incomplete", content: [{ text: "Hal" }] }]);
  expect((await fetch(`${url}/${response.id}`)).status).toBe(404);
});

describe("an overflow", () => {
  const codex = { headers: { originator: "codex_exec" } };
  const failed = { type: "response.failed", response: { error: { code: CONTEXT_EXCEEDED } } };
  const failing = (reason?) => () => {
    throw new StatorError(Code.InvalidArgument, "too long", { field: "messages", reason });
  };

  test("is a 400 for SDKs, and a failed response for Codex", async () => {
    const { send, stream } = await responsesEdge(failing(CONTEXT_EXCEEDED));
    expect(await refusal(await send({ stream: true }))).toMatchObject({ status: 400, code: CONTEXT_EXCEEDED });
    expect((await stream({}, codex)).at(-1)).toMatchObject(failed);
  });

  test("leaves Codex the status of any other failure", async () => {
    const { send } = await responsesEdge(failing());
    expect((await send({ stream: true }, codex)).status).toBe(400);
  });

  test("is also what Codex gets for an answer that fills the context", async () => {
    const { stream } = await responsesEdge(SCORED_ANSWER);
    expect((await stream({}, codex)).at(-1)).toMatchObject(failed);
    expect((await stream({ max_output_tokens: 4 }, codex)).at(-1).type).toBe("response.incomplete");
    expect((await stream()).at(-1).type).toBe("response.incomplete");
  });
});

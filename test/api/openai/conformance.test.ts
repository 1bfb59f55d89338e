import { describe, expect, test } from "vitest";
import { Code, StatorError } from "../../../src/common/stator-error.js";
import { collect, events } from "../../support/requests.js";
import { lacksSpec, loadSpec, orNull } from "./openai-spec.js";
import { ECHOED_ANSWER, finish, refusal, SCORED_ANSWER, stubEdge, TOOL_ANSWER } from "./stub-edge.js";

function amend(schemas) {
  // The file has one schema for a completion and for its chunks, and it forbids nulls that OpenAI sends:
  // a chunk's finish reason before the last, its usage under include_usage, and the score of an echo's first token.
  const choiceOf = (name) => schemas[name].properties.choices.items.properties;
  schemas.CompletionChunk = structuredClone(schemas.CreateCompletionResponse);
  choiceOf("CompletionChunk").finish_reason = orNull(choiceOf("CompletionChunk").finish_reason);
  schemas.CompletionChunk.properties.usage = orNull(schemas.CompletionChunk.properties.usage);
  for (const name of ["CreateCompletionResponse", "CompletionChunk"]) {
    schemas[`Echoed${name}`] = structuredClone(schemas[name]);
    const { token_logprobs, top_logprobs } = choiceOf(`Echoed${name}`).logprobs.anyOf[0].properties;
    for (const column of [token_logprobs, top_logprobs]) column.prefixItems = [{ type: "null" }];
  }
}

describe.skipIf(lacksSpec)("OpenAI's schema", () => {
  const { faults, propertiesOf } = loadSpec(amend);

  const CHAT = ["chat", "CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"];
  const COMPLETE = ["complete", "CreateCompletionResponse", "CompletionChunk"];
  const empty = [{ finish: finish() }];

  test.each([
    ["a chat", CHAT, undefined, { n: 2 }],
    ["an empty chat", CHAT, empty, { logprobs: true }],
    ["reasoning and tool calls", CHAT, TOOL_ANSWER, {}],
    ["tool calls alone", CHAT, TOOL_ANSWER.slice(2), {}],
    ["a scored chat", CHAT, SCORED_ANSWER, { logprobs: true }],
    ["a batch", COMPLETE, undefined, { prompt: ["a", "b"] }],
    ["an empty completion", COMPLETE, empty, { logprobs: 0 }],
    ["a scored completion", COMPLETE, SCORED_ANSWER, { logprobs: 2 }],
    ["an echo", COMPLETE, ECHOED_ANSWER, { logprobs: 2, echo: true }],
  ])("takes %s, whole and in chunks", async (_, [method, whole, chunked], script, body) => {
    const send = (await stubEdge(script))[method];
    const echoed = body.echo ? "Echoed" : "";
    expect(faults(echoed + whole, await (await send(body)).json())).toEqual([]);
    for (const include_usage of [false, true]) {
      const [first, ...rest] = await collect(
        events(await send({ ...body, stream: true, stream_options: { include_usage } })),
      );
      expect([...faults(echoed + chunked, first), ...rest.flatMap((chunk) => faults(chunked, chunk))]).toEqual([]);
    }
  });

  test("takes the models, and does not take just anything", async () => {
    const { url } = await stubEdge();
    const list = await (await fetch(`${url}/models`)).json();
    expect(faults("ListModelsResponse", list)).toEqual([]);
    expect(faults("Model", await (await fetch(`${url}/models/stub`)).json())).toEqual([]);
    expect(faults("CompletionChunk", list)).not.toEqual([]);
  });

  test("takes every error, before and within a stream", async () => {
    const { url, chat, complete } = await stubEdge(async function* ({ maxTokens }) {
      yield { text: "x" };
      throw new StatorError(maxTokens, "failed");
    });
    const refused = [fetch(`${url}/models/none`), fetch(`${url}/none`), fetch(`${url}/completions`), chat({ n: 0 })];
    const errors = await Promise.all(refused.map(async (response) => (await response).json()));
    for (const max_tokens of Object.values(Code).filter(Number.isInteger)) {
      errors.push(await (await complete({ max_tokens })).json());
      errors.push((await collect(events(await chat({ max_tokens, stream: true })))).at(-1));
    }
    expect(errors.flatMap((error) => faults("ErrorResponse", error))).toEqual([]);
  });

  /** These have no bearing on the answer. */
  const IGNORED = /^(metadata|user|safety_identifier|store|service_tier|prediction|prompt_cache_\w+)$/;

  test.each([
    ["chat", "CreateChatCompletionRequest"],
    ["complete", "CreateCompletionRequest"],
  ])(
    "has no property of a %s request that is ignored by oversight, and null is absent for each",
    async (method, name) => {
      const edge = await stubEdge();
      const send = (body) => edge[method](body, { headers: { "x-request-id": "same" } });
      const names = propertiesOf(name).filter((each) => !["messages", "prompt"].includes(each));
      for (const param of names.filter((each) => !IGNORED.test(each))) {
        const expected = { status: 400, param: expect.stringContaining(param) };
        expect(await refusal(await send({ [param]: [[]] }))).toMatchObject(expected);
      }
      await send({});
      await send(Object.fromEntries(names.map((each) => [each, null])));
      expect(edge.starts).toEqual([edge.starts[0], edge.starts[0]]);
    },
  );
});

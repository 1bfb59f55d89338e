import fc from "fast-check";
import { expect, test } from "vitest";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { collect, events } from "../../support/requests.js";
import { finish, score, stubEdge } from "./stub-edge.js";

const piece = fc.oneof(
  fc.constantFrom("", "\n\n", "data: [DONE]", '"\\', "\u2028"),
  fc.string({ unit: "binary", maxLength: 4 }),
);
const step = fc.record({
  reasoning: piece,
  text: piece,
  calls: fc.array(fc.record({ isNew: fc.boolean(), json: piece }), { maxLength: 2 }),
  logprob: fc.integer({ min: -40, max: 0 }),
});
const answers = fc.array(
  fc.record({
    steps: fc.array(step, { minLength: 1, maxLength: 5 }),
    reason: fc.constantFrom(FinishReason.STOP, FinishReason.LENGTH, FinishReason.TOOL_CALLS),
    endsAlone: fc.boolean(),
  }),
  { minLength: 1, maxLength: 3 },
);

/** What a gateway could send: only a chat has reasoning and calls, and only a completion an echo. */
function outputsOf({ steps, reason, endsAlone }, { input, logprobs, echo }) {
  let count = 0;
  const callOf = ({ isNew, json }) =>
    isNew || count === 0
      ? { index: count, id: `call_${count++}`, name: "weather", arguments: json }
      : { index: count - 1, arguments: json };
  const outputs = steps.map(({ reasoning, text, calls, logprob }) => ({
    text,
    ...(input.case === "chat" && { reasoning, toolCalls: calls.map(callOf) }),
    ...(logprobs !== undefined && { logprobs: [score(text, logprob, [score("x", -1)])] }),
  }));
  if (echo) Object.assign(outputs[0], { promptText: "Hi", promptLogprobs: logprobs ? [score("Hi")] : [] });
  if (endsAlone) outputs.push({});
  outputs.at(-1).finish = finish(reason);
  return outputs;
}

/** Joins chunks by the API's rules: strings and lists go on, and an item with an `index` goes on at that index. */
function join(into, chunk) {
  for (const [key, value] of Object.entries(chunk)) {
    if (value === null) continue;
    if (typeof value === "string") into[key] = (into[key] ?? "") + value;
    else if (typeof value === "number") into[key] = value;
    else if (!Array.isArray(value)) into[key] = join(into[key] ?? {}, value);
    else {
      into[key] ??= [];
      for (const item of value) {
        if (item?.index === undefined) into[key].push(item);
        else into[key][item.index] = join(into[key][item.index] ?? {}, item);
      }
    }
  }
  return into;
}

/** Leaves out the ways to say "nothing", and the indexes, which only a stream needs. */
const plain = (value) =>
  JSON.parse(
    JSON.stringify(value, (key, item) => (item === null || item === "" || key === "index" ? undefined : item)),
  );

test.each([
  ["chat", fc.constantFrom({}, { logprobs: true, top_logprobs: 1 })],
  ["complete", fc.constantFrom({}, { logprobs: 1 }, { echo: true }, { echo: true, logprobs: 1 })],
])("%s: a stream's chunks add up to the whole response", async (route, options) => {
  let unanswered = [];
  const edge = await stubEdge((start) => outputsOf(unanswered.shift(), start));
  await fc.assert(
    fc.asyncProperty(answers, options, async (choices, fields) => {
      const ask = (more) => {
        unanswered = [...choices];
        return edge[route]({ n: choices.length, ...fields, ...more });
      };
      const whole = await (await ask({})).json();
      const chunks = await collect(events(await ask({ stream: true, stream_options: { include_usage: true } })));
      const streamed = chunks.reduce((sum, { choices, usage }) => join(sum, { choices, usage }), {});
      expect(whole.choices).toHaveLength(choices.length);
      expect(plain(streamed.choices.map(({ delta, ...rest }) => ({ message: delta, ...rest })))).toEqual(
        plain(whole.choices),
      );
      expect(streamed.usage).toEqual(whole.usage);
    }),
    { numRuns: 50 },
  );
});

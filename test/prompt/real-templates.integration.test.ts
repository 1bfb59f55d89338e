import { beforeAll, describe, expect, test } from "vitest";
import { parseChatRequest } from "../../src/api/openai/parse-request.js";
import { ToolFormat } from "../../src/gen/stator/v1/model_card_pb.js";
import { buildChatPrompt } from "../../src/prompt/chat-prompt.js";
import { modelOf } from "../support/chats.js";
import { askPython, lacksPython } from "../support/python.js";
import { lacksTemplates, sourceOf, TEMPLATE_NAMES } from "../support/real-templates.js";
import { fixturePath } from "../support/tokenizers.js";

const tool = (fields) => ({ type: "function", function: fields });
const WEATHER = tool({
  name: "get_weather",
  description: "Today's <weather> & wind, in °C",
  parameters: {
    type: "object",
    properties: {
      city: { type: "string", description: "A city,\nsuch as Zürich" },
      days: { type: "integer", description: "How many", minimum: 1, default: 3 },
      unit: { type: "string", description: "The scale", enum: ["°C", "°F"] },
    },
    required: ["city"],
  },
});
const SAVE = tool({
  name: "save_file",
  description: "Saves a file",
  parameters: {
    type: "object",
    properties: {
      text: { type: ["string", "null"] },
      ratio: { type: "number", maximum: "FLOAT", default: null },
      tags: { type: "array", items: { type: "object", properties: { on: { type: "boolean" } }, required: ["on"] } },
      items: { type: "array", items: { type: "string" } },
      mode: { anyOf: [{ type: "string" }, { type: "null" }], nullable: true },
      where: { type: "object", properties: { type: { oneOf: [{ const: 1 }] } }, additionalProperties: false },
    },
  },
});
const CLOCK = tool({ name: "clock", description: "The time", parameters: { type: "object", properties: {} } });

const SYSTEM = { role: "system", content: "Be brief.\n" };
const user = (content = " Is it warm in Zürich? 😀\n") => ({ role: "user", content });
const assistant = (content, more = {}) => ({ role: "assistant", content, ...more });
const call = (id, name, json) => ({ id: `call0000${id}`, type: "function", function: { name, arguments: json } });
const result = (id, content, more = {}) => ({ role: "tool", content, tool_call_id: `call0000${id}`, ...more });
const SIMPLE = call(1, "get_weather", '{"city":"Genève","days":2}');
const NESTED = call(
  2,
  "save_file",
  String.raw`{"text":"a 'b'\n\t\"c\" \\ <é>\n","ratio":20.0,"mode":null,"tags":[{"on":true},{"2":1e-7,"1":null}],"where":{}}`,
);
const trip = (content, more = {}) => [user(), assistant(content, { ...more, tool_calls: [SIMPLE] }), result(1, "21")];
const THOUGHT = { reasoning_content: "Let me look.\n" };

const PLAIN_CHATS = {
  question: { messages: [user()] },
  "system message": { messages: [SYSTEM, user()] },
  history: { messages: [SYSTEM, user(), assistant(" Yes.\n"), user("And Oslo?")] },
  reasoning: { messages: [user(), assistant("Yes.", THOUGHT), user("Why?")] },
  "think block": { messages: [user(), assistant("<think>\nHm.\n</think>\n\nYes."), user("Why?")] },
  "no thinking": { messages: [user()], chat_template_kwargs: { enable_thinking: false, thinking: false } },
  variables: {
    messages: [SYSTEM, user()],
    chat_template_kwargs: {
      enable_thinking: true,
      thinking_budget: 1024,
      reasoning_effort: "low",
      date_string: "FLOAT",
    },
  },
  "no header": { messages: [user(), assistant("Yes.", THOUGHT)], add_generation_prompt: false },
  continued: { messages: [user(), assistant("It is")], continue_final_message: true },
  "continued after a space": { messages: [SYSTEM, user(), assistant("It is ")], continue_final_message: true },
  "continued thought": { messages: [user(), assistant("<think>\nIt")], continue_final_message: true },
};
/** Python's prompt is the right one for these only if it has each numbered text, in order. */
const note = (number) => ({ role: "system", content: `Text ${number}.` });
const [ASKS, SAYS] = [(number) => user(`Text ${number}.`), (number) => assistant(`Text ${number}.`)];
const CALLS = assistant("", { tool_calls: [SIMPLE] });
const offering = (...messages) => ({ messages, tools: [WEATHER] });
const ORDERS = {
  "two system messages": offering(note(0), note(1), ASKS(2)),
  "two of the user": offering(ASKS(0), ASKS(1), SAYS(2), SAYS(3), ASKS(4)),
  "later system messages": offering(note(0), ASKS(1), note(2), SAYS(3), note(4), ASKS(5)),
  "system after a result": offering(ASKS(0), CALLS, result(1, "Text 2."), note(3), SAYS(4), note(5), ASKS(6)),
  "system before a result": offering(ASKS(0), CALLS, note(2), result(1, "Text 3."), SAYS(4), ASKS(5)),
  "user after a result": offering(ASKS(0), CALLS, result(1, "Text 2."), ASKS(3)),
};
const textsIn = (text: string) => String(text.match(/Text \d\./g));
const OFFERS = {
  tools: { messages: [user()], tools: [WEATHER, CLOCK] },
  "nested schemas": { messages: [SYSTEM, user()], tools: [SAVE] },
  "bare tool": { messages: [user()], tools: [tool({ name: "clock" }), WEATHER] },
  "strict tool": { messages: [user()], tools: [tool({ ...WEATHER.function, strict: true })] },
};
const TRIPS = {
  "null content": { messages: trip(null), tools: [WEATHER] },
  "empty content": { messages: [SYSTEM, ...trip("")], tools: [WEATHER] },
  "text beside a call": { messages: trip("One moment."), tools: [WEATHER] },
  "thought before a call": { messages: trip(null, THOUGHT), tools: [WEATHER] },
  "thought and text": { messages: trip("One moment.", THOUGHT), tools: [WEATHER] },
  "later turn": { messages: [...trip(null, THOUGHT), assistant("Warm."), user("Thanks")], tools: [WEATHER] },
  "nested arguments": {
    messages: [user(), assistant("", { tool_calls: [NESTED] }), result(2, '{"°C": 1}\n', { name: "save_file" })],
    tools: [WEATHER],
  },
  "arguments as an object": {
    messages: [user(), assistant("", { tool_calls: [call(1, "get_weather", { days: "FLOAT" })] }), result(1, "21")],
    tools: [WEATHER],
  },
  "parallel calls": {
    messages: [
      user(),
      assistant(null, { tool_calls: [SIMPLE, NESTED, call(3, "clock", "{}")] }),
      ...[result(1, "21"), result(2, ""), result(3, "noon")],
    ],
    tools: [WEATHER, CLOCK],
  },
};
const BODIES = Object.entries({ ...PLAIN_CHATS, ...ORDERS, ...OFFERS, ...TRIPS }).map(([kind, body]) => ({
  kind,
  text: JSON.stringify({ model: "test", ...body }).replaceAll('"FLOAT"', "2.0"),
}));

function promptOf(model, text: string): string {
  const [start] = parseChatRequest({ value: JSON.parse(text), text }).starts;
  try {
    return buildChatPrompt(start.input.value, undefined, model).prompt;
  } catch (error) {
    return String(error);
  }
}

/** Mistral Nemo's template does, unless the last message is the user's. */
const dropsSystem = (body: string, prompt: string | null) =>
  body.includes("Be brief.") && body.includes("tool_calls") && !prompt?.includes("Be brief.");

/** Some templates print the date or the time, which may change between Python's turn and ours. */
const withoutClock = (source: string) => source.replace(/strftime_now\(/g, "'{}'.format(");

describe.skipIf(lacksTemplates || lacksPython("transformers", "jinja2"))("the prompt is that of transformers", () => {
  let expected: (string | null)[][];
  beforeAll(() => {
    const job = {
      tokenizer: fixturePath("byte-level"),
      templates: TEMPLATE_NAMES.map(sourceOf).map(withoutClock),
      bodies: BODIES.map(({ text }) => text),
    };
    expected = askPython(new URL("render_chats.py", import.meta.url), job);
  }, 300_000);

  test.each(TEMPLATE_NAMES)("%s", (name) => {
    // With a format on the card, the prompt does not depend on whether the template's calls can be read.
    const model = modelOf(withoutClock(sourceOf(name)), { toolFormat: ToolFormat.HERMES });
    const python = new Map(BODIES.map(({ kind }, index) => [kind, expected[TEMPLATE_NAMES.indexOf(name)][index]]));
    expect([...python.values()].some(Boolean)).toBe(true);
    // Where a template drops tools or calls, the gateway writes them itself.
    const showsTools = !!python.get("tools")?.includes("get_weather");
    const showsCalls = showsTools && Object.keys(TRIPS).some((kind) => python.get(kind)?.includes("Genève"));
    // Python refuses some round trips, which the gateway must still lay out.
    for (const { kind, text } of BODIES) {
      const [ours, theirs] = [promptOf(model, text), python.get(kind)];
      const losesText = kind in ORDERS ? textsIn(theirs ?? "") !== textsIn(text) : dropsSystem(text, theirs);
      const hasCalls = text.includes("tool_calls");
      const isComparable = !losesText && (kind in PLAIN_CHATS || (hasCalls ? showsCalls : showsTools));
      if (kind in ORDERS) expect.soft(textsIn(ours), kind).toBe(textsIn(text));
      if (theirs !== null && isComparable) expect.soft(ours, kind).toBe(theirs);
      else if (kind in TRIPS || kind === "bare tool") expect.soft(ours, kind).toContain("Is it warm in Zürich?");
    }
  });
});

import { create } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { formatFieldsOf } from "../../src/answer/formats/table.js";
import { readResponseTemplate } from "../../src/answer/response-template.js";
import { StartSchema, ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { Feature } from "../../src/gen/stator/v1/model_card_pb.js";
import { needsOf } from "../../src/request/features.js";
import {
  byteLevel,
  CITY,
  HELLO,
  modelOf,
  openThink,
  parseValues,
  promptOf,
  schemaConstraint,
  TOOLS,
} from "../support/chats.js";
import { withFiles } from "../support/tokenizers.js";

const PLAIN = "{{ messages[0].content }}";
const REQUIRED = { tools: TOOLS, toolChoice: ToolChoice.REQUIRED };
const configured = (source, config, card = {}) =>
  modelOf(source, card, withFiles(byteLevel, { "tokenizer_config.json": config }));
const specials = (...tokens) =>
  Object.fromEntries(tokens.map((content, index) => [400 + index, { content, special: true }]));

describe("a format that is not in the table", () => {
  const each = (text, between = "") =>
    `{% for key, value in call.arguments | items %}${text}{{ '${between}' if not loop.last }}{% endfor %}`;
  const VALUE = "{{ value if value is string else value | tojson }}";
  const JSON_ARGUMENTS = "{{ call.arguments | tojson }}";
  const parameters = JSON.stringify({ properties: { text: { type: "string" }, deep: { type: "object" } } });
  const calls = [
    ["write", { text: '12\n"b" <c>', deep: { a: [1, null] } }],
    ["clock", {}],
  ];

  test.each([
    [
      "attributes",
      "<m:calls>\n",
      `<invoke name="{{ call.name }}">\n${each(`<p name="{{ key }}">${VALUE}</p>\n`)}</invoke>\n`,
      "",
      "</m:calls>",
    ],
    [
      "tags named by keys",
      "",
      `<use><tool>{{ call.name }}</tool>${each(`<arg {{ key }}>${VALUE}</arg>`, ", ")}</use>`,
      "\n",
      "",
    ],
    ["quoted values", "", `<do {{ call.name }}>${each("<set {{ key }}>{{ value | tojson }}</set>")}</do>`, "", ""],
    ["the name as a key", "<|tools|>[", `{"{{ call.name }}": ${JSON_ARGUMENTS}}`, ", ", "]<|/tools|>"],
    ["a bare list", "[", `{"name": "{{ call.name }}", "arguments": ${JSON_ARGUMENTS}}`, ", ", "]"],
    ["a word before a list", "functools[", `{"input": ${JSON_ARGUMENTS}, "tool": "{{ call.name }}"}`, ",", "]"],
    [
      "OpenAI's shape",
      "<calls>",
      `{"type": "function", "function": {"name": "{{ call.name }}", "arguments": ${JSON_ARGUMENTS}} }`,
      "\n",
      "</calls>",
    ],
    ["a code block", "", `<call>{{ call.name }}\n\`\`\`json\n${JSON_ARGUMENTS}\n\`\`\`</call>`, "\n", ""],
    ["plain words", "", `Action: {{ call.name }}\nAction Input: ${JSON_ARGUMENTS}`, "\n", ""],
    ["calls on lines", "<calls>", `{{ call.name }}(${each("{{ key }}={{ value | tojson }}", ", ")})`, "\n", "</calls>"],
    ["the name twice", "", `<|run|>{{ call.name }}<|with|>${JSON_ARGUMENTS}<|ran|>{{ call.name }}<|done|>`, "", ""],
    [
      "spaces in its tags",
      "<x calls>\n",
      `<x call name="{{ call.name }}">\n${each(`<x arg name="{{ key }}">${VALUE}</x arg>\n`)}</x call>`,
      "\n",
      "\n</x calls>",
    ],
    ["an index", "", `<|call|>{{ loop.index0 }}:{{ call.name }}<|args|>${JSON_ARGUMENTS}<|/call|>`, "", ""],
  ])("is derived from a template with %s", (_, open, call, separator, close) => {
    const model = modelOf(`{{ tools | tojson }}{% for turn in messages %}<|{{ turn.role }}|>
{%- if turn.reasoning_content %}<|muse|>{{ turn.reasoning_content }}<|/muse|>{% endif %}{{ turn.content }}
{%- if turn.tool_calls %}${open}{% for call in turn.tool_calls | map(attribute="function") %}${call}
{{- '${separator}' if not loop.last }}{% endfor %}${close}{% endif %}<|over|>{% endfor %}
{{- '<|assistant|>' if add_generation_prompt }}`);
    const toolCalls = calls.map(([name, values]) => ({ id: name, name, arguments: JSON.stringify(values) }));
    const chat = { tools: [{ name: "write", parameters }, { name: "clock" }] };
    const { prompt, parser } = promptOf(model, {
      ...chat,
      messages: [...HELLO, { role: "assistant", reasoning: "Hm.", toolCalls }],
    });
    const output = prompt.split("<|assistant|>")[1].split("<|over|>")[0];
    expect(parseValues(parser, [...output]), output).toEqual({ text: "", reasoning: "Hm.", calls });
  });
});

test("a template that writes reasoning as plain text does not make every answer reasoning", () => {
  const turns =
    "{% for turn in messages %}<|{{ turn.role }}|>{{ turn.reasoning_content }} {{ turn.content }}<|over|>{% endfor %}";
  const { parser } = promptOf(modelOf(`${turns}{{ '<|assistant|>' if add_generation_prompt }}`));
  expect(parseValues(parser, ["Hi"])).toEqual({ text: "Hi", reasoning: "", calls: [] });
});

describe("a response template", () => {
  const transform = { type: "function", function: { name: "{name}", arguments: "{content}" } };
  test.each([
    [{ open: "<go>", close: "</go>", content: "json" }, '<go>{"name": "weather", "arguments": {"city": "Oslo"}}</go>'],
    [
      {
        open: ["<go>"],
        content: "json",
        transform_each: true,
        transform: { function: { name: "{tool}", arguments: "{input}" } },
      },
      '<go>[{"tool": "weather", "input": {"city": "Oslo"}}]',
    ],
    [
      {
        open_pattern: String.raw`\s*(?:<go>|<run>)\s*<f=(?P<name>[^>\n]+)>`,
        close_pattern: String.raw`</f>\s*</go>`,
        content: "xml-inline",
        content_args: { tag_pattern: String.raw`<p=(?P<key>[^>\n]+)>\s*(?P<value>.*?)\s*</p>` },
        transform,
      },
      "<run><f=weather><p=city>\nOslo\n</p></f></go>",
    ],
    [
      {
        open_pattern: String.raw`<\|go>call:(?P<name>\w+)`,
        close: "<go|>",
        content: "json",
        content_args: { unquoted_keys: true, string_delims: [["<q>", "<q>"]] },
        transform,
      },
      "<|go>call:weather{city:<q>Oslo<q>}<go|>",
    ],
    [{ open: "<go>", close: "</go>", content: "python-call-list" }, "<go>[weather(city='Oslo')]</go>"],
  ])("wins over the chat template: %j", (tool_calls, output) => {
    const fields = { thinking: { open: "<hm>\n", close: "</hm>" }, tool_calls, content: { close: "<|im_end|>" } };
    const { parser } = promptOf(configured(PLAIN, { response_template: { start_anchor: "A:", fields } }), {
      tools: TOOLS,
    });
    const expected = { reasoning: "A", text: "B", calls: [["weather", { city: "Oslo" }]] };
    expect(parseValues(parser, [...`<hm>A</hm>B ${output}`])).toEqual(expected);
  });

  test.each(["(a+)+$", "(a|b)?".repeat(40), "(".repeat(1000), "(?<=a)b"])(
    "passes over the pattern %s",
    (open_pattern) => {
      expect(readResponseTemplate({ fields: { tool_calls: { open_pattern, content: "json" } } }).calls).toBeUndefined();
    },
  );
});

describe("markers that are special tokens", () => {
  const tokens = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>", "<|call|>", "<|other|>"];
  const config = { added_tokens_decoder: specials(...tokens) };
  const harmony = (card = {}) => configured(PLAIN, config, { ...formatFieldsOf("harmony"), ...card });

  test("reach the parser through the detokenizer", async () => {
    const model = harmony();
    const output = "<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>final<|message|>Hi<|other|>";
    const detokenizer = model.text.createDetokenizer([]);
    const chunks = (await model.text.encodeChatPrompt(output)).map((token) => detokenizer.push(token));
    expect(parseValues(promptOf(model).parser, chunks)).toEqual({ reasoning: "A", text: "Hi", calls: [] });
  });

  test("stay hidden in a model of another family", () => {
    const { text } = configured(PLAIN, { added_tokens_decoder: specials("<|end|>") });
    expect(text.tokenBytes(text.tokenId("<|end|>"))).toHaveLength(0);
  });

  test("are left out of a grammar if they end the answer", () => {
    const model = harmony({ stopTokenIds: [harmony().text.tokenId("<|call|>")] });
    expect(promptOf(model, REQUIRED).constraint.form.value).toMatchObject({
      single: true,
      tags: [{ end: "" }, { end: "" }],
    });
  });

  test("are put in the prompt before a JSON answer", () => {
    expect(promptOf(harmony(), {}, schemaConstraint(CITY)).prompt).toBe("Hello<|channel|>final<|message|>");
  });
});

test("a think block is closed in the prompt for workers that cannot delay a constraint", () => {
  const { prompt, constraint } = promptOf(
    { ...openThink, card: { ...openThink.card, features: [Feature.JSON_SCHEMA] } },
    REQUIRED,
  );
  expect([prompt.endsWith("</think>\n\n"), constraint.afterTokenId]).toEqual([true, undefined]);
});

test.each([
  ["hermes", Feature.TAGGED_SCHEMAS],
  ["qwen-xml", Feature.TAG_LISTS],
])("a strict tool in the %s format needs its feature, in the name of strict", (name, feature) => {
  const chat = { tools: [TOOLS[1], { ...TOOLS[0], strict: true }] };
  const { constraint } = promptOf(modelOf(PLAIN, formatFieldsOf(name)), chat);
  const start = create(StartSchema, { input: { case: "chat", value: chat } });
  expect(needsOf(start, constraint)).toEqual([{ feature, field: "tools[1].strict" }]);
});

describe("an odd model", () => {
  const turns = (assistant: string, afterUser = "") =>
    `{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.role == "assistant" %}${assistant}{% endif %}{{ m.content }}` +
    `{% if loop.last and m.role == "user" %}${afterUser}{% endif %}<|stop|>{% endfor %}` +
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}";

  test("does not have its turn's header taken for a marker of text", () => {
    const model = modelOf(turns("", " Be brief."));
    expect(promptOf(model, {}, schemaConstraint(CITY)).prompt).toBe(promptOf(model).prompt);
  });

  test.each([
    ["text", "{{ '<|a|> ' * 10000 }}"],
    ["reasoning", "{{ '<|a|> ' * 10000 }}{{ m.thinking }}<|b|>"],
    ["calls", "{% for call in m.tool_calls %}{{ '<|a|> ' * 10000 }}{{ call.function | tojson }}{% endfor %}"],
    ["arguments", "probe{{ 'alphavalue0beta4217gamma' * 80 }}"],
  ])("still chats if its template writes far too much before %s", (_, assistant) => {
    expect(parseValues(promptOf(modelOf(turns(assistant))).parser, ["Hi"]).text).toBe("Hi");
  });

  test("has no marker that may match nothing, on which a parser would never move", () => {
    const content = { open_pattern: "\\w*", close_pattern: ".*" };
    expect(readResponseTemplate({ fields: { content } }).text).toBeUndefined();
  });
});

test("every looser grammar writes the same arguments without quotes, since one parser reads them all", () => {
  const properties = {
    note: { anyOf: [{ type: "string" }, { type: "null" }] },
    zip: { type: "string", maxLength: 99 },
  };
  const model = modelOf(PLAIN, { ...formatFieldsOf("qwen-xml"), features: [Feature.TAG_LISTS] });
  const tools = [{ name: "save", parameters: JSON.stringify({ type: "object", properties }) }];
  const { constraint, looserConstraint } = promptOf(model, { ...REQUIRED, tools });
  for (const { form } of [constraint, ...[0, 1, 2, 3].map(looserConstraint)]) {
    expect(form.value.tags[0].textMembers).toEqual(["note"]);
  }
});

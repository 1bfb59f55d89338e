import Ajv from "ajv";
import { describe, expect, test } from "vitest";
import { ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import {
  byteLevel,
  CITY,
  hermes,
  llama3,
  modelOf,
  openThink,
  parse,
  promptOf,
  schemaConstraint,
  TOOLS,
  templateSource,
  thinking,
} from "../support/chats.js";
import { filesOf, withFiles } from "../support/tokenizers.js";

const REQUIRED = { tools: TOOLS, toolChoice: ToolChoice.REQUIRED };
const THINK = { templateVariables: '{"enable_thinking": true}' };
const CLOSE_ID = 302;

function accepted(schema: string, values: unknown[]): boolean[] {
  const validate = new Ajv({ strict: false }).compile(JSON.parse(schema));
  return values.map((value) => validate(value));
}

describe("Hermes", () => {
  const formOf = (chat) => promptOf(hermes, chat).constraint?.form.value;

  test("a required call is one of the allowed tools, between markers", () => {
    expect(formOf({ ...REQUIRED, allowedTools: ["weather"], singleToolCall: true })).toMatchObject({
      trigger: "<tool_call>",
      required: true,
      single: true,
      tags: [
        {
          begin: '<tool_call>\n{"name": "weather", "arguments": ',
          jsonSchema: JSON.stringify(CITY),
          end: "}\n</tool_call>",
        },
      ],
    });
  });

  test.each([
    ["", [true, false, false]],
    ["{}", [true, false, false]],
    ['{"type": "object", "properties": {}, "required": []}', [true, false, false]],
    ['{"type": "object"}', [true, true, false]],
    ['{"properties": {"a": {}}}', [true, true, false]],
  ])("the arguments for the parameters %j are an object", (parameters, expected) => {
    const [tag] = formOf({ ...REQUIRED, tools: [{ name: "f", parameters }] }).tags;
    expect(accepted(tag.jsonSchema, [{}, { a: 1 }, 1])).toEqual(expected);
  });

  test("a free call is constrained only by strict or allowed tools, and only strict ones by their schemas", () => {
    expect(formOf({ tools: TOOLS })).toBeUndefined();
    expect(formOf({ tools: TOOLS, allowedTools: ["clock"] })).toMatchObject({ required: false, tags: [{}] });
    const { tags } = formOf({ tools: [TOOLS[0], { ...TOOLS[0], name: "exact", strict: true }] });
    expect(tags.map((tag) => accepted(tag.jsonSchema, [{ city: "Bern" }])[0])).toEqual([true, false]);
    expect(promptOf(llama3, { tools: [{ ...TOOLS[0], strict: true }] }).constraint).toBeUndefined();
  });
});

describe("calls without markers", () => {
  const tree = (leaf: string) => ({
    type: "object",
    properties: { const: { $ref: "#/$defs/leaf" }, next: { $ref: "#" }, data: { const: { $ref: "#" } } },
    required: ["const"],
    $defs: { leaf: { type: leaf } },
  });
  const tools = [{ name: "plant", parameters: JSON.stringify(tree("string")), strict: true }, TOOLS[1]];

  test("Llama 3's required call is a JSON Schema in which each tool keeps its own references", () => {
    const { form } = promptOf(llama3, { ...REQUIRED, tools }).constraint;
    const calls = [
      { name: "plant", parameters: { const: "a", next: { const: "b" }, data: { $ref: "#" } } },
      { name: "clock", parameters: {} },
      { name: "plant", parameters: { const: "a", next: { const: 1 } } },
      { name: "clock", parameters: { const: "a" } },
    ];
    expect(accepted(form.value, calls)).toEqual([true, true, false, false]);
  });

  test("with a schema too, the answer is a call or a value of it", () => {
    const { form } = promptOf(hermes, { tools }, schemaConstraint(tree("number"))).constraint;
    const answers = [{ const: 1, next: { const: 2 } }, { name: "plant", arguments: { const: "a" } }, { const: "a" }];
    expect(accepted(form.value, answers)).toEqual([true, true, false]);
  });

  test("a required call wins over the schema", () => {
    expect(promptOf(hermes, REQUIRED, schemaConstraint(CITY)).constraint).toEqual(
      promptOf(hermes, REQUIRED).constraint,
    );
  });
});

describe("thinking under a constraint", () => {
  test.each([
    ["is off by default", thinking, {}, "<think>\n\n</think>\n\n", undefined],
    ["is opened in the prompt if asked for", thinking, THINK, "<think>\n", CLOSE_ID],
    ["goes on if the template opened it", openThink, {}, "<think>\n", CLOSE_ID],
  ])("%s", (_, model, variables, end, afterTokenId) => {
    for (const [chat, given] of [[REQUIRED], [{}, schemaConstraint(CITY)]]) {
      const { prompt, constraint, parser } = promptOf(model, { ...chat, ...variables }, given);
      expect([prompt.split("[assistant]\n")[1], constraint.afterTokenId]).toEqual([end, afterTokenId]);
      expect(parse(parser, ["A</think>"]).reasoning).toBe(afterTokenId ? "A" : "");
    }
  });

  test.each(["thinking", "open-think"])("is closed in the prompt if no one token ends it (%s)", async (name) => {
    const model = modelOf(templateSource(name), {}, await filesOf("sentence-piece"));
    const { prompt, constraint } = promptOf(model, { ...REQUIRED, ...THINK });
    expect([prompt.split("[assistant]\n")[1], constraint.afterTokenId]).toEqual(["<think>\n\n</think>\n\n", undefined]);
  });

  test("is left to the model where the constraint allows free text", () => {
    expect(promptOf(thinking, { tools: TOOLS, allowedTools: ["clock"] }).prompt).toMatch(/\[assistant\]\n$/);
  });
});

test("markers give their text even where they are special tokens", async () => {
  const added = ["</think>", "<tool_call>", "<|end|>"].map((content, index) => [
    302 + index,
    { content, special: true },
  ]);
  const config = { added_tokens_decoder: Object.fromEntries(added) };
  const { text } = modelOf("", {}, withFiles(byteLevel, { "tokenizer_config.json": config }));
  const detokenizer = text.createDetokenizer([]);
  expect([302, 303, 304].map((id) => detokenizer.push(id))).toEqual(["</think>", "<tool_call>", ""]);
});

test("a property named by a number keeps its place in a tool's schema and in the answer's", () => {
  const properties = '"properties":{"why":{},"2024":{}}';
  const chat = { tools: [{ name: "f", parameters: `{${properties}}`, strict: true }] };
  expect(promptOf(hermes, chat).constraint.form.value.tags[0].jsonSchema).toContain(properties);
  const { form } = promptOf(llama3, chat, { form: { case: "jsonSchema", value: `{${properties}}` } }).constraint;
  expect(form.value.split(properties)).toHaveLength(3);
});

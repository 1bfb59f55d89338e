import { describe, expect, onTestFinished, test } from "vitest";
import { writeCalls } from "../../src/answer/call-format.js";
import { FORMATS, formatFieldsOf, formatOnCard } from "../../src/answer/formats/table.js";
import { ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { ToolFormat } from "../../src/gen/stator/v1/model_card_pb.js";
import { HELLO, modelOf, parse, parseValues, promptOf, schemaConstraint, TOOLS } from "../support/chats.js";

const OSLO = '{"city": "Oslo"}';
const NO_TOOLS = "{% for turn in messages %}{{ turn.content }}{% endfor %}";

test.each(FORMATS)("$name reads back the calls that it writes, in any chunks", (format) => {
  const call = { name: "weather", json: OSLO, members: [["city", '"Oslo"']] };
  const output = writeCalls(format, [call, call]);
  for (const chunks of [[output], [...output]]) {
    const { parser } = promptOf(modelOf(NO_TOOLS, formatFieldsOf(format.name)), { tools: TOOLS });
    const weather = ["weather", { city: "Oslo" }];
    expect(parseValues(parser, chunks)).toEqual({ text: "", reasoning: "", calls: [weather, weather] });
  }
});

describe("a card", () => {
  test.each([
    ["hermes", ToolFormat.HERMES],
    ["llama3", ToolFormat.LLAMA3],
  ])("says %s to older gateways, and from older workers", (name, toolFormat) => {
    expect(formatFieldsOf(name)).toEqual({ toolFormat, toolFormatName: name });
    expect(formatOnCard({ toolFormat, toolFormatName: "" })?.name).toBe(name);
  });

  test.each([undefined, "later"])("leaves the format to the template if its name is %s", (name) => {
    expect(formatFieldsOf(name).toolFormat).toBe(ToolFormat.UNSPECIFIED);
    expect(formatOnCard(formatFieldsOf(name))).toBeUndefined();
  });
});

describe("a format that is only added to the table", () => {
  const CALL = `[CALL]{"tool": "weather", "input": ${OSLO}}[/CALL]`;
  const TEMPLATE = `{{ tools | tojson }}{% for turn in messages %}{% for call in turn.tool_calls or [] %}
    [CALL]{"tool": "{{ call.function.name }}", "input": {{ call.function.arguments | tojson }} }[/CALL]
    {% endfor %}{% endfor %}`;

  function addFormat() {
    const body = { kind: "object", nameKey: "tool", argumentsKeys: ["input"] };
    FORMATS.push({ name: "brackets", open: "[CALL]", close: "[/CALL]", separator: "\n", body });
    onTestFinished(() => void FORMATS.pop());
  }

  test("is found in a template, and read after text", () => {
    addFormat();
    const { parser } = promptOf(modelOf(TEMPLATE), { tools: TOOLS });
    expect(parse(parser, [...`ALL right. ${CALL}`])).toMatchObject({ text: "ALL right.", calls: [["weather", OSLO]] });
  });

  test("constrains a forced call, and a call beside a JSON answer", () => {
    addFormat();
    const forced = promptOf(modelOf(TEMPLATE), { tools: TOOLS, toolChoice: ToolChoice.REQUIRED }).constraint.form.value;
    expect(forced.trigger).toBe("[CALL]");
    expect(forced.tags[0]).toMatchObject({ begin: '[CALL]{"tool": "weather", "input": ', end: "}[/CALL]" });
    const { constraint, parser } = promptOf(modelOf(TEMPLATE), { tools: TOOLS }, schemaConstraint({ type: "object" }));
    expect(JSON.parse(constraint.form.value).anyOf[0].required).toEqual(["tool", "input"]);
    expect(parse(parser, [`{"tool": "weather", "input": ${OSLO}}`]).calls).toEqual([["weather", OSLO]]);
  });

  test("is written out for a template that knows no tools", () => {
    addFormat();
    const messages = [...HELLO, { role: "assistant", toolCalls: [{ id: "a", name: "weather", arguments: OSLO }] }];
    expect(promptOf(modelOf(NO_TOOLS, formatFieldsOf("brackets")), { messages, tools: TOOLS }).prompt).toContain(CALL);
  });
});

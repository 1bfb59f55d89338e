import { readFileSync } from "node:fs";
import { create } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { StartSchema, ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { ToolFormat } from "../../src/gen/stator/v1/model_card_pb.js";
import { buildMediaPrompt } from "../../src/multimodal/media-prompt.js";
import { PromptTemplate } from "../../src/multimodal/prompt-template.js";
import { encodeTextPrompt } from "../../src/prompt/prompt-encoder.js";
import { byteLevel, HELLO, hermes, llama3, modelOf, parse, promptOf, TOOLS, templateSource } from "../support/chats.js";
import { fixturePath, withFiles } from "../support/tokenizers.js";

const transformers = JSON.parse(readFileSync(fixturePath("expected-tools.json"), "utf8"));
const PLAIN = "{% for turn in messages %}[{{ turn.role }}]{{ turn.content }}{% endfor %}";
const xml = modelOf(templateSource("xml"), { toolFormat: ToolFormat.HERMES });
const HISTORY = [
  ...HELLO,
  {
    role: "assistant",
    toolCalls: [
      { id: "a", name: "weather", arguments: '{"city":"Oslo"}' },
      { id: "b", name: "clock" },
    ],
  },
  { role: "tool", toolCallId: "b", content: "noon" },
  { role: "tool", toolCallId: "a", content: "cold" },
];

test.each(Object.keys(transformers.prompts))("the %s template renders as in transformers", (name) => {
  const model = name === "xml" ? xml : modelOf(templateSource(name));
  for (const [index, prompt] of transformers.prompts[name].entries()) {
    expect(promptOf(model, transformers.chats[index]).prompt).toBe(prompt);
  }
});

test("a choice of none hides the tools, and reads no calls", () => {
  const { prompt, parser } = promptOf(hermes, { tools: TOOLS, toolChoice: ToolChoice.NONE });
  expect(prompt).toBe(promptOf(hermes).prompt);
  expect(parse(parser, ['<tool_call>{"name": "clock"}']).calls).toEqual([]);
});

test("parallel calls take turns, each with its own result, where the template takes one at a time", () => {
  expect(promptOf(llama3, { messages: HISTORY }).prompt.split("<|im_end|>").slice(1, -1)).toEqual([
    '[assistant]\n{"name": "weather", "parameters": {"city": "Oslo"}}',
    '[tool]\n"cold"',
    '[assistant]\n{"name": "clock", "parameters": {}}',
    '[tool]\n"noon"',
  ]);
});

test.each(['{"city": "Os', "[1]", "[".repeat(10_000)])(
  "earlier arguments that are no object do no harm (%#)",
  (json) => {
    const messages = [...HELLO, { role: "assistant", toolCalls: [{ name: "weather", arguments: json }] }];
    expect(promptOf(hermes, { messages }).prompt).toContain(`"arguments": ${JSON.stringify(json)}}`);
    expect(promptOf(xml, { messages }).prompt).toContain("<function=weather></function>");
  },
);

test("a template apart for tools is used only with them", () => {
  const templates = [
    { name: "default", template: PLAIN },
    { name: "tool_use", template: templateSource("hermes") },
  ];
  const config = { eos_token: "<|im_end|>", chat_template: templates };
  const model = modelOf(undefined, {}, withFiles(byteLevel, { "tokenizer_config.json": config }));
  expect(promptOf(model, { tools: TOOLS }).prompt).toBe(promptOf(hermes, { tools: TOOLS }).prompt);
  expect(promptOf(model).prompt).toBe("[user]Hello");
});

describe("the format", () => {
  test("is refused by name if it is one that we do not read, but only when tools are offered", () => {
    const model =
      modelOf(`{{ tools | tojson }}{% for turn in messages %}{{ turn.content }}{% for call in turn.tool_calls or [] %}
      {{ call.function.name }} {{ call.function.arguments.values() | join(" ") }}{% endfor %}{% endfor %}`);
    expect(() => promptOf(model, { tools: TOOLS })).toThrow(
      expect.objectContaining({
        code: Code.Unimplemented,
        field: "tools",
        message: expect.stringContaining("--tool-format"),
      }),
    );
    expect(promptOf(model, { tools: TOOLS, toolChoice: ToolChoice.NONE }).prompt).toContain("Hello");
  });

  test("is the card's if it has one", () => {
    const { parser } = promptOf(modelOf(templateSource("hermes"), { toolFormat: ToolFormat.LLAMA3 }), { tools: TOOLS });
    expect(parse(parser, ['{"name": "clock"}']).calls).toEqual([["clock", "{}"]]);
  });
});

describe("a template that knows nothing of tools", () => {
  test("gets them in the system message, and earlier calls as text", () => {
    const messages = [{ role: "system", content: "Be brief." }, ...HISTORY, ...HELLO];
    const [system, rest] = promptOf(modelOf(PLAIN), { tools: TOOLS, messages }).prompt.split("[user]Hello");
    expect(system).toMatch(/^\[system\]Be brief\.\n\n.*"name": "weather".*"Rome".*"name": "clock".*<tool_call>/s);
    expect(rest).toBe(
      '[assistant]<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>\n' +
        '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>' +
        "[user]<tool_response>\nnoon\n</tool_response>\n<tool_response>\ncold\n</tool_response>\n" +
        "If that is enough, answer in plain words.\nHello",
    );
  });

  test("gets them in the first message if it refuses a system message", () => {
    const model = modelOf(`{{ raise_exception('No') if messages[0].role == 'system' }}${PLAIN}`);
    expect(promptOf(model, { tools: TOOLS }).prompt).toMatch(/^\[user\].*"name": "clock".*\n\nHello$/s);
  });
});

describe("template variables", () => {
  const render = (source, variables, messages = HELLO) =>
    promptOf(modelOf(source), { messages, templateVariables: JSON.stringify(variables) }).prompt;

  test.each(["messages", "tools"])("may not set %s", (name) => {
    expect(() => render(PLAIN, { [name]: [] })).toThrow(expect.objectContaining({ field: "template_variables" }));
  });

  test("do not replace Jinja's own names", () => {
    expect(render("{{ range(n) | join }}{{ namespace(a=1).a }}", { n: 3, range: 0, namespace: 0 })).toBe("0121");
  });

  test("cannot keep the template running", () => {
    const loops = "{% for a in range(n) %}{% for b in range(n) %}{{ '' if b }}{% endfor %}{% endfor %}";
    expect(() => render(loops, { n: 100_000 })).toThrow("rendering must take at most 5000000 steps");
  });

  test("cannot make a prompt that is too long to tokenize", () => {
    const source = "{% for turn in messages %}{{ sign }}{% endfor %}";
    expect(() => render(source, { sign: "x".repeat(100_000) }, Array(1000).fill(HELLO[0]))).toThrow(
      "at most 1048576 characters for a context of 4096 tokens, got 100000000",
    );
  });
});

describe("a processor's chat", () => {
  const chat = { messages: HISTORY, tools: TOOLS, toolChoice: ToolChoice.REQUIRED };
  const start = create(StartSchema, { input: { case: "chat", value: chat } });
  const textOf = ({ tokens }) => Buffer.concat(tokens.map((id) => hermes.text.tokenPiece(id))).toString();

  test("is laid out and constrained as a gateway's is", async () => {
    const { tokens, constraint } = await encodeTextPrompt(start, hermes, new AbortController().signal);
    expect(await buildMediaPrompt(start, new Map(), hermes, undefined)).toMatchObject({ tokens, constraint });
  });

  test.each([
    ["parts", undefined],
    ["a prompt template", new PromptTemplate("Q: <prompt> A:")],
  ])("shows tools and calls through %s", async (_, template) => {
    const source = "{% for turn in messages %}{% for part in turn.content %}{{ part.text }}{% endfor %}{% endfor %}";
    const model = modelOf(source, { mediaPlaceholder: "<image>" });
    const encoded = await buildMediaPrompt(start, new Map(), model, template);
    expect(textOf(encoded)).toMatch(/"Rome".*Hello.*"arguments": \{"city": "Oslo"\}.*<tool_response>\nnoon/s);
    expect(encoded.constraint.form.case).toBe("tagged");
  });
});

import { describe, expect, test } from "vitest";
import { FormatParser, NO_CALLS } from "../../src/answer/format-parser.js";
import { HERMES } from "../../src/answer/formats/hermes.js";
import { formatOfTemplate } from "../../src/prompt/template-format.js";
import { parametersOf } from "../../src/request/tool-parameters.js";
import { HELLO, modelOf, parseValues, promptOf } from "../support/chats.js";
import { lacksTemplates, sourceOf, TEMPLATE_NAMES } from "../support/real-templates.js";

const text = { type: "string", description: "Text" };
const SCHEMA = {
  type: "object",
  properties: {
    body: text,
    code: text,
    count: { type: "integer", description: "A count" },
    deep: { type: "object", description: "Anything" },
    flag: { type: "boolean", description: "A flag" },
    list: { type: "array", items: text, description: "Texts" },
    note: { anyOf: [text, { type: "null" }], type: "string", description: "A note" },
  },
  required: ["body"],
};
const TOOLS = ["save", "get_time"].map((name) => ({ name, description: "A tool", parameters: JSON.stringify(SCHEMA) }));
const SAVE = {
  body: '\n  def f(x):\n\tprint("a, b", \'c\') # <b>é 👋</b> C:\\new {"k": 1}\n',
  code: "007",
  count: -12,
  deep: { a: [1.5, null, true, { b: "x\ny" }], c: {}, d: "it's" },
  flag: false,
  list: ["p", "q r"],
  note: null,
};
const CALLS = [
  ["save", SAVE],
  ["get_time", {}],
  ["save", { body: "", code: "true", note: "12" }],
];
/** What ends a turn in these templates. A model's answer stops before it. */
const END =
  /<seed:eos>|<\|(?:END_OF_TURN_TOKEN|im_end|eo[tm]_id|call|return|end_of_text)\|>|<｜end▁of▁sentence｜>|<turn\|>|<\|tool_response>/;
/** The formats that each template must be found to have. Those that write no call have the format that they ask for. */
const EXPECTED = {
  Seed: "seed",
  Cohere: "cohere",
  "GLM-4.6": "glm-4.5",
  "GLM-4.7": "glm-4.7",
  Kimi: "kimi",
  "LFM2-8B": "lfm2",
  lfm2_2_5: "derived",
  "Mistral-Small": "mistral-small",
  Ministral: "mistral",
  "Nemo-": "mistral-nemo",
  Nemotron: "qwen-xml",
  "Qwen3-Coder": "qwen-xml",
  "Qwen3.5": "qwen-xml",
  "R1-Distill": "deepseek-r1",
  "V3.1": "deepseek-v3.1",
  "V3.2": "deepseek-v3.2",
  "gemma-4": "gemma4",
  granite: "granite",
  functionary: "functionary",
  "meta-llama": "llama3",
  "gpt-oss": "harmony",
};
const WRITE_NO_CALLS = /SmolLM3|LFM2-8B|granite|Phi-3.5|gemma3|idefics3/;
const WRITE_ONE_CALL = /meta-llama|gpt-oss/;
const WRITE_REASONING = /Seed|Cohere|GLM|Nemotron|Qwen3-0|Qwen3.5|V3.2|gemma-4|gpt-oss|lfm2_2_5/;

// Without the templates this is the file's only test, and a file with none would fail.
test.skipIf(lacksTemplates)("the folder has templates", () => {
  expect(TEMPLATE_NAMES).not.toEqual([]);
});

describe.each(TEMPLATE_NAMES)("%s", (file) => {
  const source = sourceOf(file);
  const model = modelOf(source);
  // Kimi's template appends to a list, which the sandbox of transformers forbids too. Its calls do not depend on that.
  const layout = modelOf(source.replace(/\{%- set _ = .*append.*/, "")).text.chatTemplate({ hasTools: true });
  const tools = TOOLS.map((tool) => ({ type: "function", function: { ...tool, parameters: SCHEMA } }));
  const isOld = file.includes("R1-Distill");

  /** What the model would have written for this turn, after the part that its prompt has. */
  function written(turn, calls = []) {
    const tool_calls = calls.map(([name, values], index) => ({
      id: `abcdefgh${index}`,
      type: "function",
      function: { name, arguments: isOld ? JSON.stringify(values) : values },
    }));
    const message = { role: "assistant", content: isOld ? null : "", ...turn, ...(calls.length > 0 && { tool_calls }) };
    const render = (messages, variables) =>
      layout
        .render([...HELLO, ...messages], { tools, ...variables })
        .split("Hello")
        .at(-1);
    const whole = render([message], { add_generation_prompt: false, thinking: true });
    const start = render([]).replace(/(?:<think>|<\|channel>|<\|START_THINKING\|>).*/s, "");
    expect(whole.slice(0, start.length)).toBe(start);
    return whole
      .slice(start.length)
      .replace(/^<\/think>/, "")
      .split(END)[0];
  }

  const parsers = {
    "the table": () => {
      const { format } = model.text.answerFormats.of(layout);
      return format;
    },
    "a derived format": () => {
      const { calls, ...markers } = formatOfTemplate(layout, []);
      return { ...(calls ?? HERMES), ...markers };
    },
  };

  function expectRead(format, output, expected) {
    const rules = {
      ...NO_CALLS,
      scope: "any",
      names: new Set(["save", "get_time"]),
      parametersOf: () => parametersOf(SCHEMA),
    };
    for (const size of [1, 2, 3, 7, output.length]) {
      const chunks = output.match(new RegExp(`[^]{1,${size}}`, "gu"));
      const answer = parseValues(new FormatParser(format, rules), chunks);
      expect({ ...answer, text: answer.text.trimEnd() }, output).toEqual({
        text: "",
        reasoning: "",
        calls: [],
        ...expected,
      });
    }
  }

  test("has the expected format, and takes a history with the ids that Stator gives", () => {
    const name = Object.entries(EXPECTED).find(([part]) => file.includes(part))?.[1] ?? "hermes";
    expect(model.text.answerFormats.of(model.text.chatTemplate({ hasTools: true }))).toMatchObject({
      format: { name },
      readsCalls: true,
    });
    if (file.includes("idefics3")) return;
    const id = "call_0123456789abcdef01234567";
    const messages = [
      ...HELLO,
      { role: "assistant", toolCalls: [{ id, name: "save", arguments: '{"body": "kept"}' }] },
      { role: "tool", toolCallId: id, content: "saved" },
    ];
    expect(promptOf(model, { messages, tools: TOOLS }).prompt).toMatch(/kept.*saved/s);
  });

  describe.each(Object.entries(parsers))("by %s", (_, formatOf) => {
    if (!WRITE_NO_CALLS.test(file)) {
      test("its calls are read back", () => {
        const format = formatOf();
        const groups = [
          ...CALLS.map((call) => [call]),
          ...(WRITE_ONE_CALL.test(file) ? [] : [CALLS.slice(0, isOld ? 2 : 3)]),
        ];
        for (const calls of groups) expectRead(format, written({}, calls), { calls });
      });
    }

    if (WRITE_REASONING.test(file)) {
      test("its reasoning is read back", () => {
        const reasoning = "First <this>.\n\nThen that.";
        const turn = { reasoning_content: reasoning, reasoning, thinking: reasoning, tool_plan: reasoning };
        expectRead(formatOf(), written(turn, [CALLS[0]]), { reasoning, calls: [CALLS[0]] });
        const showsBesideText = !/Cohere|gemma-4/.test(file);
        expectRead(formatOf(), written({ ...turn, content: "It is so." }), {
          reasoning: showsBesideText ? reasoning : "",
          text: "It is so.",
        });
      });
    } else test("its text is read back", () => expectRead(formatOf(), "It is [so].", { text: "It is [so]." }));
  });
});

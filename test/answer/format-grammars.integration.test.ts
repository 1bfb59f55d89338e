import { Ajv } from "ajv";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { writeCalls } from "../../src/answer/call-format.js";
import { FORMATS, formatFieldsOf } from "../../src/answer/formats/table.js";
import { packVocabulary } from "../../src/engine/grammar/vocabulary.js";
import { loadXGrammar } from "../../src/engine/grammar/xgrammar.js";
import { structuralTagOf, structuralTagOfList } from "../../src/engine/outside/vllm/structural-tag.js";
import { ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { Feature } from "../../src/gen/stator/v1/model_card_pb.js";
import { checkConstraint } from "../../src/request/tool-rules.js";
import { BYTES, never, Walker } from "../engine/grammar/walks.js";
import { byteLevel, modelOf, parseValues, promptOf } from "../support/chats.js";
import { withFiles } from "../support/tokenizers.js";

const SCHEMAS = {
  plan: {
    type: "object",
    properties: {
      note: { anyOf: [{ type: "string", maxLength: 6 }, { type: "null" }] },
      unit: { enum: ["C", "12", " F\n"] },
      code: { type: "string", pattern: '^[a-c"\\\\\\n]{2,4}$' },
      days: { type: "integer", minimum: 1, maximum: 30 },
      long: { type: "string", minLength: 1, maxLength: 80 },
      either: { type: ["string", "boolean"], maxLength: 4 },
      stops: { type: "array", items: { $ref: "#/$defs/stop" }, maxItems: 2 },
    },
    required: ["unit", "days"],
    additionalProperties: false,
    $defs: { stop: { type: "object", properties: { at: { type: "string", maxLength: 3 } }, required: ["at"] } },
  },
  "sums.add-2": { type: "object", additionalProperties: { type: "boolean" } },
  clock: { type: "object", properties: {}, additionalProperties: false },
};
const WRITE = { type: "object", properties: { text: { type: "string" }, n: { type: "integer" } }, required: ["text"] };
const toolsOf = (schemas) =>
  Object.entries(schemas).map(([name, schema]) => ({ name, parameters: JSON.stringify(schema), strict: true }));
const ajv = new Ajv({ strict: false });
const walker = new Walker(BYTES);
afterAll(() => walker.compiler.close());

/** Whether XGrammar's own reading of a structural tag, which is vLLM's, takes an answer. */
async function vllmAllows({ case: kind, value }, answer) {
  const { bindings } = (await loadXGrammar())(0, 2 ** 28);
  const tokens = bindings.vecStringFromJSArray(
    Array.from({ length: 257 }, (_, id) => Uint8Array.from(id < 256 ? [id] : [])),
  );
  const tokenizer = new bindings.TokenizerInfo(tokens, "RAW", 257, bindings.vecIntFromJSArray([256]), false);
  const grammar = bindings.Grammar.FromStructuralTag(
    kind === "tagged" ? structuralTagOf(value) : structuralTagOfList(value),
  );
  const matcher = new bindings.GrammarMatcher(
    new bindings.GrammarCompiler(tokenizer, 1, false).CompileGrammar(grammar),
    undefined,
    false,
    -1,
  );
  return [...Buffer.from(answer), 256].every((token) => matcher.AcceptToken(token, false));
}

describe.each(FORMATS)("$name", (format) => {
  const modelWith = (features) => modelOf("{{ messages[0].content }}", { ...formatFieldsOf(format.name), features });
  const model = modelWith([Feature.TAG_LISTS]);
  const written = (...calls) =>
    writeCalls(
      format,
      calls.map(([name, values]) => ({
        name,
        json: JSON.stringify(values),
        members: Object.entries(values).map(([key, value]) => [key, JSON.stringify(value)]),
      })),
    );

  test("random output under its grammar is always valid calls", async () => {
    const chat = { tools: toolsOf(SCHEMAS), toolChoice: ToolChoice.REQUIRED };
    const { constraint } = promptOf(model, chat);
    checkConstraint(constraint);
    const grammar = await walker.compiler.compile(constraint.form, never);
    for (let seed = 0; seed < 15; seed++) {
      const output = await walker.walk(grammar, `${format.name} ${seed}`, 20_000);
      const { text, calls } = parseValues(promptOf(model, chat).parser, [...output]);
      expect([text, calls.length > 0], output).toEqual(["", true]);
      for (const [name, values] of calls) expect(ajv.validate(SCHEMAS[name], values), output).toBe(true);
    }
  });

  // Llama 3's forced call is a plain JSON Schema, and without a marker there is nothing to trigger a grammar.
  const choices = { llama3: [], pythonic: [ToolChoice.REQUIRED] }[format.name] ?? [
    ToolChoice.REQUIRED,
    ToolChoice.AUTO,
  ];
  test.each(choices)("with the choice %i, both engines take good calls and no bad one", async (toolChoice) => {
    const { form } = promptOf(model, { tools: toolsOf({ ...SCHEMAS, write: WRITE }), toolChoice }).constraint;
    const grammar = await walker.compiler.compile(form, never);
    const good = ["write", { text: 'a <b>\n"c"', n: 1 }];
    const rows = [
      [written(good), true],
      [written(good, ["clock", {}], ["write", { text: "d" }]), true],
      [
        written(
          ["plan", { note: null, unit: "12", days: 3, stops: [{ at: "x" }] }],
          ["sums.add-2", { a: true, b: false }],
        ),
        true,
      ],
      [written(["plan", { unit: "K", days: 3 }]), false],
      [written(["write", { n: 1 }]), false],
      [written(["write", { text: "a", n: 1.5 }]), false],
      [written(["erase", {}]), false],
      [`Well. ${written(good)}`, toolChoice === ToolChoice.AUTO],
    ];
    for (const [answer, isAllowed] of rows) {
      expect([await walker.allows(grammar, answer), await vllmAllows(form, answer)], answer).toEqual([
        isAllowed,
        isAllowed,
      ]);
    }
  });

  test("needs tag lists of a worker only if its arguments are not JSON", () => {
    const { form } = promptOf(modelWith([]), { tools: toolsOf(SCHEMAS), toolChoice: ToolChoice.REQUIRED }).constraint;
    expect(form.case === "tagList").toBe(format.body.kind === "tags" || format.body.kind === "literal");
  });
});

test("a grammar takes markers as the special tokens that they are, and no other special token", async () => {
  const specials = ["<|tool_call>", "<tool_call|>", '<|"|>', "<|other|>"];
  const added_tokens_decoder = Object.fromEntries(
    specials.map((content, at) => [400 + at, { content, special: true }]),
  );
  const files = withFiles(byteLevel, { "tokenizer_config.json": { added_tokens_decoder, eos_token: "<|im_end|>" } });
  const model = modelOf("{{ messages[0].content }}", formatFieldsOf("gemma4"), files);
  const { text } = model;
  const vocabulary = packVocabulary(text.vocabSize, (id) => text.tokenBytes(id), [text.eosTokenId]);
  const own = new Walker(vocabulary, (answer) => text.encodeChatPrompt(answer));
  onTestFinished(() => own.compiler.close());
  const { form } = promptOf(model, { tools: toolsOf({ write: WRITE }), toolChoice: ToolChoice.REQUIRED }).constraint;
  const grammar = await own.compiler.compile(form, never);
  const call = (value) => `<|tool_call>call:write{text:<|"|>${value}<|"|>}<tool_call|>`;
  expect(await text.encodeChatPrompt(call("a"))).toEqual(
    expect.arrayContaining(specials.slice(0, 3).map((token) => text.tokenId(token))),
  );
  expect([await own.allows(grammar, call("a")), await own.allows(grammar, call("<|other|>"))]).toEqual([true, false]);
});

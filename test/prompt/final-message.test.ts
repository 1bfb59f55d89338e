import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { buildMediaPrompt } from "../../src/multimodal/media-prompt.js";
import { PromptTemplate } from "../../src/multimodal/prompt-template.js";
import { HELLO, modelOf, parse, promptOf, schemaConstraint } from "../support/chats.js";
import { filesOf } from "../support/tokenizers.js";

const sourceWith = (content: string) =>
  `{% for turn in messages %}[{{ turn.role }}]${content}.{% endfor %}{{ '[assistant]' if add_generation_prompt }}`;
const PLAIN = sourceWith("{{ turn.content }}");
const PARTS = sourceWith("{% for part in turn.content %}{{ part.text }}{% endfor %}");
const continuing = (content: string) => ({
  messages: [...HELLO, { role: "assistant", content }],
  continueFinalMessage: true,
});
const ANY_OBJECT = schemaConstraint({ type: "object" });

test.each([
  [PLAIN, "It is "],
  [PARTS, "It is "],
  [sourceWith("{{ turn.content | trim }}"), "It is"],
])("the prompt ends inside the message, with the space that the template keeps (%#)", (source, end) => {
  expect(promptOf(modelOf(source), continuing("It is ")).prompt).toBe(`[user]Hello.[assistant]${end}`);
});

test("without the generation prompt, it ends after the last message", () => {
  expect(promptOf(modelOf(PLAIN), { addGenerationPrompt: false }).prompt).toBe("[user]Hello.");
});

test("a message that the template leaves out cannot be continued", () => {
  expect(() => promptOf(modelOf("{{ messages[0].content }}"), continuing("It is"))).toThrow(
    expect.objectContaining({ field: "continue_final_message" }),
  );
});

test.each([
  ["<think>\nIt is", " warm</think>\n\nYes", { reasoning: " warm", text: "Yes" }],
  ["<think>", "\nWarm</think>Yes", { reasoning: "Warm", text: "Yes" }],
  ["<think>Warm</think>It is", " warm", { reasoning: "", text: " warm" }],
  ["The <think> tag", " opens a block", { reasoning: "", text: " opens a block" }],
])("the answer after %j is read from where the message stopped", (content, answer, expected) => {
  expect(parse(promptOf(modelOf(PLAIN), continuing(content)).parser, [...answer])).toMatchObject(expected);
});

test("a constraint applies at once, or waits for the end of an open think block", () => {
  const model = modelOf(PLAIN);
  const thinking = { templateVariables: '{"enable_thinking": true}' };
  const closed = promptOf(model, { ...continuing("Here: "), ...thinking }, ANY_OBJECT);
  expect([closed.prompt, closed.constraint.afterTokenId]).toEqual(["[user]Hello.[assistant]Here: ", undefined]);
  expect(promptOf(model, continuing("<think>Hm"), ANY_OBJECT).constraint.afterTokenId).toBe(
    model.text.tokenId("</think>"),
  );
});

test("an open think block is closed for a constraint that cannot wait", async () => {
  const model = modelOf(PLAIN, {}, await filesOf("sentence-piece"));
  const { prompt, parser } = promptOf(model, continuing("<think>Hm"), ANY_OBJECT);
  expect([prompt.endsWith("Hm\n</think>\n\n"), parse(parser, ["{}"]).text]).toEqual([true, "{}"]);
});

test.each([
  [undefined, "[user]Hello.[assistant]It is"],
  [new PromptTemplate("Q: <prompt> A:"), "Q: Hello A: It is"],
])("a processor continues it too (%#)", async (template, expected) => {
  const model = modelOf(PARTS, { mediaPlaceholder: "<image>" });
  const start = create(StartSchema, { input: { case: "chat", value: continuing("It is") } });
  const { tokens } = await buildMediaPrompt(start, new Map(), model, template);
  expect(tokens).toEqual(await model.text.encodeRendered(expected));
});

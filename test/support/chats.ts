import { readFileSync } from "node:fs";
import { create } from "@bufbuild/protobuf";
import type { AnswerParser } from "../../src/answer/answer-parser.js";
import { ChatSchema, ConstraintSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { ModelCardSchema } from "../../src/gen/stator/v1/model_card_pb.js";
import { buildChatPrompt } from "../../src/prompt/chat-prompt.js";
import { TextModel } from "../../src/prompt/text-model.js";
import { filesOf, fixturePath, withFiles } from "./tokenizers.js";

/** This tokenizer has `</think>` as one token. */
export const byteLevel = await filesOf("byte-level");

export const HELLO = [{ role: "user", content: "Hello" }];
export const CITY = { type: "object", properties: { city: { enum: ["Oslo", "Rome"] } }, required: ["city"] };
export const TOOLS = [{ name: "weather", parameters: JSON.stringify(CITY) }, { name: "clock" }];

export function templateSource(name: string): string {
  return readFileSync(fixturePath(`templates/${name}.jinja`), "utf8");
}

export function modelOf(source: string | undefined, card = {}, files = byteLevel) {
  const text = TextModel.load(withFiles(files, { "chat_template.jinja": source }));
  return { text, card: create(ModelCardSchema, { name: "test", ...card }), contextLength: 4096 };
}

export const [hermes, thinking, openThink, llama3] = ["hermes", "thinking", "open-think", "llama3"].map((name) =>
  modelOf(templateSource(name)),
);

export function promptOf(model, chat = {}, constraint = undefined) {
  const given = constraint && create(ConstraintSchema, constraint);
  const { newParser, ...prompt } = buildChatPrompt(create(ChatSchema, { messages: HELLO, ...chat }), given, model);
  return { ...prompt, parser: newParser() };
}

export function schemaConstraint(schema: object) {
  return { form: { case: "jsonSchema", value: JSON.stringify(schema) } };
}

/** As `parse`, with each call's arguments parsed. */
export function parseValues(parser: AnswerParser, chunks: readonly string[]) {
  const { calls, ...answer } = parse(parser, chunks);
  return { ...answer, calls: calls.map(([name, json]) => [name, JSON.parse(json)]) };
}

/** Joins what a parser gives, as a client would. It throws if a call's pieces break the rules of a stream. */
export function parse(parser: AnswerParser, chunks: readonly string[], wasCut = false) {
  const answer = { text: "", reasoning: "", calls: [] as [name: string, json: string][] };
  const pieces = [...chunks.map((chunk) => parser.push(chunk)), parser.flush(wasCut)].flatMap((queue) =>
    queue.takeAll(),
  );
  for (const { text, reasoning = "", toolCalls = [] } of pieces) {
    answer.text += text;
    answer.reasoning += reasoning;
    for (const { index, name, arguments: json } of toolCalls) {
      if (name !== undefined) answer.calls.push([name, ""]);
      if (index !== answer.calls.length - 1) throw new Error(`a piece of call ${index} is out of order`);
      answer.calls[index][1] += json;
    }
  }
  if (parser.toolCallCount !== answer.calls.length) throw new Error(`it counts ${parser.toolCallCount} calls`);
  return answer;
}

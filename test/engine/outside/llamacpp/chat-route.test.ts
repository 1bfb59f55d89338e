import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { llamacppChatRoute } from "../../../../src/engine/outside/llamacpp/chat-route.js";
import { StartSchema } from "../../../../src/gen/stator/v1/generate_pb.js";

const route = llamacppChatRoute(512, ({ salt }) => salt === "");
const sampling = { temperature: 1, topK: 0, topP: 1, minP: 0 };
const fieldsOf = (start, changes = {}) =>
  route.fieldsOf({ start: create(StartSchema, start), sampling, cacheKey: { salt: "" }, ...changes });

test("a chat with a picture leaves no filter to the server, and a salted one does not use its cache", () => {
  expect(fieldsOf({})).toMatchObject({ top_k: 0, min_p: 0, repeat_last_n: 0, cache_prompt: true });
  const fields = fieldsOf({}, { adjustments: { repetitionPenalty: 2 }, cacheKey: { salt: "a" } });
  expect(fields).toMatchObject({ repeat_penalty: 2, repeat_last_n: 512, cache_prompt: false });
});

test.each([
  [{ type: "string", pattern: "^*a{$" }, ".pattern must be a regular expression"],
  [{ type: "string", pattern: "^a]$" }, ".pattern must escape a literal ] or }"],
  [{ type: "integer", exclusiveMinimum: 9, maximum: 2 }, " must have a maximum of at least 10, got 2"],
  [{ type: "string", minLength: 9, maxLength: 2 }, ".maxLength must be at least 9, got 2"],
  [{ anyOf: [{ type: "array", items: {}, maxItems: -1 }] }, ".anyOf[0].maxItems must be at least 0, got -1"],
  [{ enum: [] }, ".enum must have at least 1 item"],
])("the server's own converter is spared %j, which would end it, hang it or be ignored", (property, message) => {
  const schema = JSON.stringify({ properties: { pattern: property } });
  const constraint = { form: { case: "jsonSchema", value: schema } };
  expect(() => fieldsOf({ constraint })).toThrow(`json_schema.properties.pattern${message}`);
  const input = { case: "chat", value: { tools: [{ name: "f", parameters: schema }] } };
  expect(() => fieldsOf({ input })).toThrow(`tools[0].parameters.properties.pattern${message}`);
});

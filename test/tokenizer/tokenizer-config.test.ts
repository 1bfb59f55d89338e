import { expect, test } from "vitest";
import { readTokenizerConfig, type TokenizerConfig } from "../../src/tokenizer/tokenizer-config.js";
import { withFiles } from "../support/tokenizers.js";

function configOf(files: Record<string, string | object>): TokenizerConfig {
  return readTokenizerConfig(withFiles(new Map(), files));
}

test("prefers chat_template.jinja, then chat_template.json, then the config", () => {
  const config = { "tokenizer_config.json": { chat_template: "config" } };
  const json = { ...config, "chat_template.json": { chat_template: "json" } };
  const jinja = { ...json, "chat_template.jinja": "jinja" };
  expect([jinja, json, config].map((files) => configOf(files).chatTemplate)).toEqual(["jinja", "json", "config"]);
});

test("has no template when none of the named ones is the default", () => {
  const chat_template = [{ name: "rag", template: "documents" }];
  expect(configOf({ "tokenizer_config.json": { chat_template } }).chatTemplate).toBeUndefined();
});

test("lets a config that lists its added tokens overrule special_tokens_map.json", () => {
  const { specialTokens } = configOf({
    "tokenizer_config.json": { eos_token: "new", added_tokens_decoder: {} },
    "special_tokens_map.json": { eos_token: "old" },
  });
  expect(specialTokens).toEqual({ eos_token: "new" });
});

test("accepts a file that starts with a byte order mark", () => {
  expect(configOf({ "tokenizer_config.json": '\ufeff{"bos_token": "<s>"}' }).specialTokens).toEqual({
    bos_token: "<s>",
  });
});

test("gives templates the model's own named tokens", () => {
  const config = { add_bos_token: true, boi_token: "<boi>", extra_special_tokens: { image_token: "<image>" } };
  expect(configOf({ "tokenizer_config.json": config }).specialTokens).toEqual({
    boi_token: "<boi>",
    image_token: "<image>",
  });
});

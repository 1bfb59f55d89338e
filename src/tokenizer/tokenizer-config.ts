import { z } from "zod";
import { decodeTextFile, parseTextFile, type TextFiles } from "./text-files.js";

/** A token that is matched in the text as a whole, before the model's own splitting. */
export const addedTokenSchema = z.object({
  content: z.string(),
  special: z.boolean().default(false),
  single_word: z.boolean().default(false),
  lstrip: z.boolean().default(false),
  rstrip: z.boolean().default(false),
  normalized: z.boolean().optional(),
});

export type AddedTokenSpec = z.infer<typeof addedTokenSchema>;

const specialTokenSchema = z.union([z.string(), addedTokenSchema.transform((token) => token.content)]).nullish();

const specialTokensSchema = z.object({
  bos_token: specialTokenSchema,
  eos_token: specialTokenSchema,
  unk_token: specialTokenSchema,
  sep_token: specialTokenSchema,
  pad_token: specialTokenSchema,
  cls_token: specialTokenSchema,
  mask_token: specialTokenSchema,
});

const templateSchema = z.object({
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
});

const configSchema = z.object({
  ...specialTokensSchema.shape,
  ...templateSchema.shape,
  added_tokens_decoder: z.record(z.string(), addedTokenSchema).nullish(),
});

/** Token text by the name that templates know it by, such as `bos_token`. */
export type SpecialTokens = Partial<Record<keyof typeof specialTokensSchema.shape, string>>;

/** What transformers keeps beside tokenizer.json, gathered from the files that its versions have used. */
export interface TokenizerConfig {
  specialTokens: SpecialTokens;
  /** In order of id. Some checkpoints list tokens here that their tokenizer.json lacks. */
  addedTokens: AddedTokenSpec[];
  chatTemplate: string | undefined;
  /** For chats with tools, where the model has a template apart for them, as Hermes does. */
  toolTemplate: string | undefined;
}

export function readTokenizerConfig(files: TextFiles): TokenizerConfig {
  const config = parseTextFile(files, "tokenizer_config.json", configSchema);
  const legacyMap = parseTextFile(files, "special_tokens_map.json", specialTokensSchema);

  const specialTokens: SpecialTokens = {};
  for (const name of specialTokensSchema.keyof().options) {
    // As in transformers, the older file wins unless the config is recent enough to list its added tokens.
    const token = config.added_tokens_decoder ? (config[name] ?? legacyMap[name]) : (legacyMap[name] ?? config[name]);
    if (token) specialTokens[name] = token;
  }

  const source = decodeTextFile(files, "chat_template.jinja");
  const lists = source === undefined ? [parseTextFile(files, "chat_template.json", templateSchema), config] : [];
  const named = (name: string): string | undefined =>
    lists.map((list) => templateNamed(name, list)).find((template) => template !== undefined);
  return {
    specialTokens,
    addedTokens: Object.values(config.added_tokens_decoder ?? {}),
    chatTemplate: source ?? named("default"),
    toolTemplate: named("tool_use"),
  };
}

function templateNamed(
  wanted: string,
  { chat_template: templates }: z.infer<typeof templateSchema>,
): string | undefined {
  if (typeof templates === "string") return wanted === "default" ? templates : undefined;
  return templates?.find(({ name }) => name === wanted)?.template;
}

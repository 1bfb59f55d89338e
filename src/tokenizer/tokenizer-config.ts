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

const configSchema = z.looseObject({
  ...specialTokensSchema.shape,
  ...templateSchema.shape,
  response_template: z.unknown().optional(),
  added_tokens_decoder: z.record(z.string(), addedTokenSchema).nullish(),
});

/** Token text by the name that templates know it by, such as `bos_token`. */
export type SpecialTokens = Record<string, string>;

/** What transformers keeps beside tokenizer.json, gathered from the files that its versions have used. */
export interface TokenizerConfig {
  specialTokens: SpecialTokens;
  /** In order of id. Some checkpoints list tokens here that their tokenizer.json lacks. */
  addedTokens: AddedTokenSpec[];
  chatTemplate: string | undefined;
  /** For chats with tools, where the model has a template apart for them, as Hermes does. */
  toolTemplate: string | undefined;
  /** For a LlamaTokenizer: which of the pieces between a text's special tokens get a space in front. */
  llamaPrefix: "always" | "first" | "never" | undefined;
  /** How to read the model's answers, unchecked. */
  responseTemplate?: unknown;
}

export function readTokenizerConfig(files: TextFiles): TokenizerConfig {
  const config = parseTextFile(files, "tokenizer_config.json", configSchema);
  const legacyMap = parseTextFile(files, "special_tokens_map.json", specialTokensSchema);

  const specialTokens = modelsOwnTokens(config);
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
    toolTemplate: decodeTextFile(files, "additional_chat_templates/tool_use.jinja") ?? named("tool_use"),
    llamaPrefix: llamaPrefixOf(config),
    responseTemplate: config.response_template,
  };
}

/** Such as `image_token`, which templates may name too. */
function modelsOwnTokens(config: Record<string, unknown>): SpecialTokens {
  const entries = [config, config.extra_special_tokens, config.model_specific_special_tokens].flatMap((group) =>
    Object.entries(group ?? {}),
  );
  return Object.fromEntries(
    entries.flatMap(([name, value]) => {
      const token = name.endsWith("_token") && specialTokenSchema.safeParse(value).data;
      return token ? [[name, token]] : [];
    }),
  );
}

function llamaPrefixOf(config: Record<string, unknown>): TokenizerConfig["llamaPrefix"] {
  if (!/^LlamaTokenizer(Fast)?$/.test(String(config.tokenizer_class))) return undefined;
  return config.add_prefix_space === false ? "never" : config.legacy ? "always" : "first";
}

function templateNamed(
  wanted: string,
  { chat_template: templates }: z.infer<typeof templateSchema>,
): string | undefined {
  if (typeof templates === "string") return wanted === "default" ? templates : undefined;
  return templates?.find(({ name }) => name === wanted)?.template;
}

import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";

const id = z.int().min(0).optional();
const Tokenizer = z.object({
  model: z.string(),
  pre: z.string().optional(),
  tokens: z.array(z.string()),
  token_type: z.array(z.int()).optional(),
  scores: z.array(z.number().or(z.literal(-Infinity))).optional(),
  merges: z.array(z.string()).optional(),
  bos_token_id: id,
  eos_token_id: id,
  eot_token_id: id,
  eom_token_id: id,
  add_bos_token: z.boolean().optional(),
  add_space_prefix: z.boolean().optional(),
});
const number = z.number().optional();
const Sampling = z.object({ temp: number, top_k: id, top_p: number, min_p: number });

export type GgufTokenizer = z.infer<typeof Tokenizer>;

/** What a GGUF file says of its text. */
export interface GgufMetadata {
  tokenizer: GgufTokenizer;
  chatTemplate: string | undefined;
  toolTemplate: string | undefined;
  sampling: z.infer<typeof Sampling>;
  /** Whether it gives one vector for a text. */
  isEmbedder: boolean;
}

/** The values of `tokenizer.ggml.token_type` that are not words or parts of them. */
export const TOKEN_TYPES = { unknown: 2, control: 3, userDefined: 4 };

/** `path` is absolute. It reads no weights. */
export async function readGgufMetadata(path: string): Promise<GgufMetadata> {
  const { gguf } = await import("@huggingface/gguf");
  try {
    const metadata: Record<string, unknown> = { ...(await gguf(path, { allowLocalFile: true })).metadata };
    const under = (prefix: string): object =>
      Object.fromEntries(
        Object.entries(metadata).flatMap(([key, value]) =>
          key.startsWith(prefix) ? [[key.slice(prefix.length), value]] : [],
        ),
      );
    const text = (key: string): string | undefined => parseWith(z.string().optional(), metadata[key], key);
    return {
      tokenizer: parseWith(Tokenizer, under("tokenizer.ggml."), "tokenizer.ggml"),
      chatTemplate: text("tokenizer.chat_template"),
      toolTemplate: text("tokenizer.chat_template.tool_use"),
      sampling: parseWith(Sampling, under("general.sampling."), "general.sampling"),
      isEmbedder: Number(metadata[`${text("general.architecture")}.pooling_type`]) > 0,
    };
  } catch (cause) {
    throw new StatorError(Code.InvalidArgument, `Cannot read ${path} as a GGUF file: ${messageOf(cause)}`, { cause });
  }
}

// The text around an input, for a language model that was trained to read one as a chat.
import { Code, orFail, StatorError } from "../common/stator-error.js";
import { compileJinja } from "../jinja/jinja.js";
import type { TokenizerConfig } from "../tokenizer/tokenizer-config.js";
import type { EmbeddingSpec } from "./embedding-spec.js";

/** `texts` is one text, or a query and a document. */
export type InputTemplate = (prompt: string, texts: readonly string[]) => string;

/** Undefined for a model that reads its texts bare. */
export function inputTemplateOf(
  { kind, body, text }: EmbeddingSpec,
  config: TokenizerConfig,
): InputTemplate | undefined {
  const isDecoderReranker = kind === "rerank" && "decoder" in body;
  if (!text.usesTemplate && !isDecoderReranker) return undefined;
  const { chatTemplate, specialTokens } = config;
  // A template for chats would drop the two roles of a pair.
  if (chatTemplate !== undefined && (kind === "embeddings" || /["']query["']/.test(chatTemplate))) {
    const fault = "The model's chat template fails";
    const render = orFail(Code.FailedPrecondition, fault, () => compileJinja(chatTemplate));
    const roles = kind === "rerank" ? ["query", "document"] : ["user"];
    return (prompt, texts) => {
      const messages = texts.map((content, index) => ({ role: roles[index], content }));
      if (prompt) messages.unshift({ role: "system", content: prompt });
      const variables = { ...specialTokens, add_generation_prompt: false, ...text.templateVariables, messages };
      return orFail(Code.FailedPrecondition, fault, () => render(variables));
    };
  }
  if (isDecoderReranker && body.decoder.architecture.family === "qwen3") return qwen3Reranker;
  const roles = kind === "rerank" ? ' that reads the roles "query" and "document"' : "";
  throw new StatorError(Code.FailedPrecondition, `The model needs a chat template${roles}, and has none`);
}

/** The wording that Qwen3-Reranker was trained on. Its first releases give it only in their model card. */
const qwen3Reranker: InputTemplate = (prompt, [query, document]) =>
  "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct provided. " +
  'Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n' +
  `<Instruct>: ${prompt || "Given a web search query, retrieve relevant passages that answer the query"}\n` +
  `<Query>: ${query}\n<Document>: ${document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n`;

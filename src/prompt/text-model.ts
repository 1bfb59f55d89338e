import { LRUCache } from "lru-cache";
import type { Tokenizer } from "tokenizers";
import { readResponseTemplate } from "../answer/response-template.js";
import { Semaphore } from "../common/mutex.js";
import { pace } from "../common/pace.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { type EncodeLimits, encodeBounded, NO_LIMITS } from "../tokenizer/bounded-encoder.js";
import { WordwiseEncoder } from "../tokenizer/bpe/wordwise-encoder.js";
import { Detokenizer } from "../tokenizer/detokenizer.js";
import { withLlamaSpacing } from "../tokenizer/llama-tokenizer.js";
import { loadTokenizer } from "../tokenizer/load-tokenizer.js";
import { inSlices, LONG_TEXT_LENGTH } from "../tokenizer/sliced-encoder.js";
import { decodeTextFile, digestOf, type TextFiles } from "../tokenizer/text-files.js";
import type { TokenTable } from "../tokenizer/token-table.js";
import { readTokenizerConfig, type TokenizerConfig } from "../tokenizer/tokenizer-config.js";
import { TurnCache } from "../tokenizer/turn-cache.js";
import { AnswerFormats } from "./answer-format.js";
import { type ChatMessage, ChatTemplate } from "./chat-template.js";

/** A model whose workers take token ids, with what is needed to make its prompts. */
export interface TokenModel {
  card: ModelCard;
  contextLength: number;
  text: TextModel;
}

/** Loading holds the event loop for most of a second, and a model's precisions and restarts share their files. */
const recent = new LRUCache<string, TextModel>({ max: 4 });

/** The library decodes on its own threads, where a call cannot be cancelled, so calls wait here. */
const decodings = new Semaphore(2);
/** Each is a call into the library, of about a microsecond. */
const LOOKUPS_PER_TURN = 4096;

/** The text side of a model: prompts to token ids, and token ids back to text. One instance serves every request. */
export class TextModel {
  /** The highest token id plus one, added tokens included. A model's output head may be wider. */
  readonly vocabSize: number;
  /** The tokenizer's own end token. A model's generation config may name others. */
  readonly eosTokenId: number | undefined;
  readonly hasChatTemplate: boolean;
  readonly answerFormats: AnswerFormats;
  readonly #encoder: Tokenizer;
  readonly #turns: TurnCache;
  readonly #bosToken: string | undefined;
  readonly #table: TokenTable;
  readonly #spellings: ReadonlyMap<number, string>;
  readonly #tokenIds = new Map<string, number | undefined>();
  readonly #encodeInSlices: ReturnType<typeof inSlices> | undefined;
  readonly #template: ChatTemplate | undefined;
  readonly #toolTemplate: ChatTemplate | undefined;

  /** Throws a StatorError that names a malformed file or an unsupported decoder. */
  static load(files: TextFiles): TextModel {
    const key = digestOf(files) + (decodeTextFile(files, "config.json") ?? "");
    let model = recent.get(key);
    if (!model) {
      const config = readTokenizerConfig(files);
      model = new TextModel(withLlamaSpacing(files, config), config);
      recent.set(key, model);
    }
    return model;
  }

  private constructor(files: TextFiles, config: TokenizerConfig) {
    const { specialTokens, chatTemplate, toolTemplate } = config;
    this.#template = chatTemplate ? new ChatTemplate(chatTemplate, specialTokens) : undefined;
    this.#toolTemplate = toolTemplate ? new ChatTemplate(toolTemplate, specialTokens) : undefined;
    this.answerFormats = new AnswerFormats(readResponseTemplate(config.responseTemplate));
    const templates = [this.#template ?? [], this.#toolTemplate ?? []].flat();
    const tokenizer = loadTokenizer(files, config, (tokens) =>
      this.answerFormats.markersAmong(tokens, templates).filter((token) => token !== specialTokens.eos_token),
    );
    const { encoder, table } = tokenizer;
    this.#spellings = tokenizer.specialTokens;
    this.#encoder = encoder;
    this.#table = table;
    // A chat template writes every special token itself, so adding the tokenizer's would double the BOS.
    const encodeBare = (text: string, limits: EncodeLimits): Promise<number[]> =>
      encodeBounded(encoder, text, false, limits);
    this.#encodeInSlices = tokenizer.plain && inSlices(encodeBare);
    const words = tokenizer.plain && new WordwiseEncoder(tokenizer.plain, this.#encodeInSlices!, this.#byteLengthOf);
    this.#turns = new TurnCache(tokenizer.markers, words ? (text, limits) => words.encode(text, limits) : encodeBare);
    this.#bosToken = specialTokens.bos_token;
    this.vocabSize = table.size;
    this.eosTokenId = specialTokens.eos_token ? this.tokenId(specialTokens.eos_token) : undefined;
    this.hasChatTemplate = this.#template !== undefined;
  }

  /** Adds the special tokens that the tokenizer asks for, such as a BOS. A lone surrogate reads as U+FFFD. */
  async encodeText(
    text: string,
    options: Partial<EncodeLimits> & { addSpecialTokens?: boolean } = {},
  ): Promise<number[]> {
    const { addSpecialTokens = true, ...given } = options;
    const limits = { ...NO_LIMITS, ...given };
    if (this.#encodeInSlices && text.length > LONG_TEXT_LENGTH) {
      const added = await encodeBounded(this.#encoder, "", addSpecialTokens, limits);
      if (added.length === 0) return this.#encodeInSlices(text, limits);
    }
    return encodeBounded(this.#encoder, text, addSpecialTokens, limits);
  }

  /** The prompt for the assistant's next turn. `variables` go to the template, such as Qwen3's `enable_thinking`. */
  async encodeChat(messages: readonly ChatMessage[], variables?: Record<string, unknown>): Promise<number[]> {
    return this.encodeChatPrompt(this.chatTemplate({ hasTools: false }).render(messages, variables));
  }

  /** Turns that an earlier prompt with this salt had are not tokenized again. */
  encodeChatPrompt(prompt: string, cacheSalt = "", limits = NO_LIMITS): Promise<number[]> {
    return this.#turns.encode(prompt, cacheSalt, limits);
  }

  chatTemplate({ hasTools }: { hasTools: boolean }): ChatTemplate {
    const template = (hasTools ? this.#toolTemplate : undefined) ?? this.#template;
    if (template) return template;
    const message = "This model has no chat template; send a prompt instead of messages";
    throw new StatorError(Code.InvalidArgument, message, { field: "messages" });
  }

  /** As a multimodal processor does it: the tokenizer adds its BOS, unless the template has written one. */
  encodeRendered(text: string): Promise<number[]> {
    return encodeBounded(this.#encoder, text, !(this.#bosToken && text.startsWith(this.#bosToken)), NO_LIMITS);
  }

  /** For the few markers of a model or a format, and not for users' text: every answer is remembered. */
  tokenId(token: string): number | undefined {
    if (!this.#tokenIds.has(token)) this.#tokenIds.set(token, this.#encoder.tokenToId(token) ?? undefined);
    return this.#tokenIds.get(token);
  }

  /** The text of a whole prompt, with its special tokens spelt out. */
  decode(tokenIds: number[], signal: AbortSignal): Promise<string> {
    return decodings.run(signal, () => this.#encoder.decode(tokenIds, false));
  }

  /** About how long `decode` would make them. */
  byteLengthOf(tokenIds: readonly number[]): number {
    return tokenIds.reduce((sum, id) => sum + this.#byteLengthOf(id), 0);
  }

  readonly #byteLengthOf = (id: number): number =>
    Buffer.byteLength(this.#spellings.get(id) ?? this.#table.content(id));

  /** Each token as the vocabulary spells it. */
  async tokenStrings(tokenIds: readonly number[], signal: AbortSignal): Promise<string[]> {
    const strings: string[] = [];
    for (let from = 0; from < tokenIds.length; from += LOOKUPS_PER_TURN) {
      const slice = tokenIds.slice(from, from + LOOKUPS_PER_TURN);
      await pace(slice.length);
      signal.throwIfAborted();
      for (const id of slice) strings.push(this.#encoder.idToToken(id) ?? "");
    }
    return strings;
  }

  /** What a token adds to an answer. Empty for a special token. */
  tokenBytes(tokenId: number): Uint8Array {
    const content = this.#table.content(tokenId);
    return typeof content === "string" ? Buffer.from(content) : content;
  }

  /** A token as a list of log probabilities shows it, where a special token is spelt out. */
  tokenPiece(tokenId: number): Uint8Array {
    const spelling = this.#spellings.get(tokenId);
    return spelling === undefined ? this.tokenBytes(tokenId) : Buffer.from(spelling);
  }

  /** `context` is the tokens that the output continues: the prompt for a completion, none for a chat answer. */
  createDetokenizer(context: readonly number[]): Detokenizer {
    return new Detokenizer(this.#table, context);
  }
}

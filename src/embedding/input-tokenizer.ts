import type { Tokenizer } from "tokenizers";
import { invalid, quote } from "../common/stator-error.js";
import { longestText, WHOLE_TEXT_LENGTH } from "../request/embed-rules.js";
import { encodeBounded, MAX_TOKENS_PER_CUT, NO_LIMITS } from "../tokenizer/bounded-encoder.js";
import { withLlamaSpacing } from "../tokenizer/llama-tokenizer.js";
import { openEncoder } from "../tokenizer/load-tokenizer.js";
import { decodeTextFile, orMalformed, type TextFiles } from "../tokenizer/text-files.js";
import { readTokenizerConfig } from "../tokenizer/tokenizer-config.js";
import type { EmbedderFacts, EmbedderText, TokenizedInput, TokenizeOptions } from "./embedder.js";
import type { EmbeddingSpec } from "./embedding-spec.js";
import { type InputTemplate, inputTemplateOf } from "./input-template.js";

/** What the model reads, in order: tokens that every input has, and the place of each text. */
type Frame = { ids: number[] | { text: number }; typeId: number }[];

/** A text's tokens, or only its first ones if it is far too long. */
type Tokens = Pick<TokenizedInput, "ids" | "isLowerBound">;

/** `lead` counts the tokens of a prompt or a template, which come before the text that may be cut. */
type Part = Tokens & { lead: number };

/** Turns texts into a model's inputs, as sentence-transformers does. */
export class InputTokenizer {
  private constructor(
    private readonly spec: EmbeddingSpec,
    private readonly encoder: Tokenizer,
    private readonly template: InputTemplate | undefined,
    private readonly frame: Frame,
    /** How many tokens each prompt keeps out of pooling. */
    private readonly promptTokens: ReadonlyMap<string, number>,
  ) {}

  static async load(stored: TextFiles, spec: EmbeddingSpec): Promise<InputTokenizer> {
    const config = readTokenizerConfig(stored);
    const files = withLlamaSpacing(stored, config);
    const { encoder, addedTokens } = openEncoder(spec.text.lowerCase ? withLowerCase(files) : files, config);
    const template = inputTemplateOf(spec, config);
    const frame = template
      ? await templateFrame(encoder, template)
      : await specialFrame(encoder, spec.kind === "rerank");
    const fixedTokens = fixedLength(frame);
    if (spec.text.maxTokens <= fixedTokens) {
      throw invalid(
        "max_seq_length",
        `must be over the ${fixedTokens} tokens that every input has`,
        spec.text.maxTokens,
      );
    }

    const promptTokens = new Map<string, number>();
    for (const prompt of spec.head.poolsPrompt || template ? [] : Object.values(spec.text.prompts)) {
      const tokens = (await encoder.encode(prompt)).getTokens();
      // The special token that closes the prompt alone comes later in a real input.
      if (prompt) promptTokens.set(prompt, tokens.length - Number(addedTokens.get(tokens.at(-1)!)?.special ?? false));
    }
    return new InputTokenizer(spec, encoder, template, frame, promptTokens);
  }

  get specialTokens(): EmbedderFacts["specialTokens"] {
    const isText = this.frame.map(({ ids }) => "text" in ids);
    const idsOf = (runs: Frame): number[] => runs.flatMap(({ ids }) => ("text" in ids ? [] : ids));
    return {
      before: idsOf(this.frame.slice(0, isText.indexOf(true))),
      after: idsOf(this.frame.slice(isText.lastIndexOf(true) + 1)),
    };
  }

  async tokenize(text: EmbedderText, options: TokenizeOptions): Promise<TokenizedInput> {
    const { kind, text: settings } = this.spec;
    if ((typeof text === "string") !== (kind === "embeddings")) {
      throw invalid(
        "input",
        `must be ${kind === "rerank" ? "a query and a document" : "one text"} for this model`,
        text,
      );
    }
    const prompt = this.#promptNamed(options.promptName ?? settings.defaultPromptName);
    const maxTokens = Math.min(options.maxTokens ?? settings.maxTokens, settings.maxTokens);
    // A template's last tokens are in the frame, so that they outlast truncation.
    const fixedTokens = fixedLength(this.frame);
    if (maxTokens <= fixedTokens)
      throw invalid("max_tokens", `must be over the ${fixedTokens} tokens that every input has`, maxTokens);
    const parts = await this.#encodeParts(
      prompt,
      typeof text === "string" ? [text] : [text.query, text.document],
      options,
    );
    if (this.template && !parts[0]!.isLowerBound && parts[0]!.ids.length <= maxTokens) {
      return { ids: parts[0]!.ids, isLowerBound: false, length: parts[0]!.ids.length };
    }

    const lengths = parts.map(({ ids }) => ids.length);
    const kept = longestFirst(lengths, maxTokens - fixedTokens);
    const cut = ({ ids, lead }: Part, count: number): number[] => {
      if (!options.keepsEnd || count <= lead || count >= ids.length) return ids.slice(0, count);
      const end = ids.length - (this.template ? fixedTokens : 0);
      return [...ids.slice(0, lead), ...ids.slice(end - (count - lead), end)];
    };
    const runs = this.frame.map(({ ids }) => ("text" in ids ? cut(parts[ids.text]!, kept[ids.text]!) : ids));
    const ids = ([] as number[]).concat(...runs);
    if (ids.length === 0) throw invalid("input", "must have at least one token", text);
    return {
      ids,
      typeIds: kind === "rerank" ? runs.flatMap((run, index) => run.map(() => this.frame[index]!.typeId)) : undefined,
      promptTokens: this.promptTokens.get(prompt),
      length: lengths.reduce((sum, length) => sum + length, this.template ? 0 : fixedTokens),
      isLowerBound: parts.some((part) => part.isLowerBound),
    };
  }

  /** The tokens of each text, or with a template of the whole input. */
  async #encodeParts(prompt: string, texts: string[], options: TokenizeOptions): Promise<Part[]> {
    const { keepsEnd = false, maxDocumentTokens, signal = NO_LIMITS.signal } = options;
    const { template } = this;
    const encode = ([first, ...rest]: string[]): Promise<Tokens[]> => {
      const strings = template ? [template(prompt, [first!, ...rest])] : [prompt + first, ...rest];
      return Promise.all(strings.map((part) => this.#encode(part, signal, keepsEnd)));
    };
    if (!keepsEnd && !maxDocumentTokens) return (await encode(texts)).map((tokens) => ({ ...tokens, lead: 0 }));
    // A text that is read to its end is first cut to what surely holds the tokens that are kept.
    const most = longestText(this.spec.text.maxTokens);
    const bounded = texts.map((text, at) => (at === 1 && maxDocumentTokens ? text.slice(0, most) : text.slice(-most)));
    const read = keepsEnd ? bounded : texts;
    const blanks = read.map((text, at) => (template && at < read.length - 1 ? text : ""));
    const [whole, blank] = await Promise.all([encode(read), encode(blanks)]);
    const parts = whole.map((tokens, at) => ({ ...tokens, lead: sharedLength(tokens.ids, blank[at]!.ids) }));
    if (!maxDocumentTokens) return parts;
    const { ids, lead, isLowerBound } = parts.at(-1)!;
    const ending = template ? this.specialTokens.after : [];
    const end = lead + maxDocumentTokens;
    if (end > ids.length - (isLowerBound ? 0 : ending.length)) return parts;
    return parts.with(-1, { ids: [...ids.slice(0, end), ...ending], lead, isLowerBound: false });
  }

  #promptNamed(name: string | undefined): string {
    const { prompts } = this.spec.text;
    if (name === undefined) return "";
    if (Object.hasOwn(prompts, name)) return prompts[name]!;
    const names = Object.keys(prompts).map(quote).join(", ");
    throw invalid(
      "prompt_name",
      names ? `must be one of ${names}` : "must be absent, as the model has no prompts",
      name,
    );
  }

  /** Reads ever longer starts of a long text, until one is sure to be over the limit, or no more may be read. */
  async #encode(text: string, signal: AbortSignal, toItsEnd: boolean): Promise<Tokens> {
    const most = longestText(this.spec.text.maxTokens);
    for (let end = toItsEnd ? text.length : WHOLE_TEXT_LENGTH; ; end = Math.min(4 * end, most)) {
      const ids = await encodeBounded(this.encoder, text.slice(0, end), false, { ...NO_LIMITS, signal });
      if (end >= text.length) return { ids, isLowerBound: false };
      const sure = ids.length - MAX_TOKENS_PER_CUT;
      if (sure > this.spec.text.maxTokens) return { ids: ids.slice(0, sure), isLowerBound: true };
      if (end === most) return { ids, isLowerBound: true };
    }
  }
}

/** How many tokens each text keeps. The longer of two is cut first, and keeps the odd token if both are cut. */
function longestFirst([first = 0, second = 0]: readonly number[], room: number): number[] {
  const shorter = Math.min(first, second, Math.floor(room / 2));
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter];
}

function sharedLength(first: readonly number[], second: readonly number[]): number {
  const at = first.findIndex((id, index) => id !== second[index]);
  return at < 0 ? first.length : at;
}

function fixedLength(frame: Frame): number {
  return frame.reduce((sum, { ids }) => sum + ("text" in ids ? 0 : ids.length), 0);
}

/** Where the tokenizer puts its special tokens, found by giving it a sample. */
async function specialFrame(encoder: Tokenizer, isPair: boolean): Promise<Frame> {
  const sample = await encoder.encode("a", isPair ? "a" : null);
  const [ids, typeIds, texts] = [sample.getIds(), sample.getTypeIds(), sample.getSequenceIds()];
  const isSpecial = sample.getSpecialTokensMask();
  return ids.flatMap((id, index): Frame => {
    const [text, typeId] = [texts[index] ?? 0, typeIds[index]!];
    if (isSpecial[index]) return [{ ids: [id], typeId }];
    return isSpecial[index - 1] === 0 && texts[index - 1] === text ? [] : [{ ids: { text }, typeId }];
  });
}

/** The rendered text, and then the tokens that the template puts after its last message. */
async function templateFrame(encoder: Tokenizer, template: InputTemplate): Promise<Frame> {
  const marker = "\u{f0000}";
  const ending = template("", [marker, marker]).split(marker).at(-1)!;
  return [
    { ids: { text: 0 }, typeId: 0 },
    { ids: await encodeBounded(encoder, ending, false, NO_LIMITS), typeId: 0 },
  ];
}

/** In the normalizer, where it leaves special tokens alone. */
function withLowerCase(files: TextFiles): TextFiles {
  const spec = orMalformed("tokenizer.json", () => JSON.parse(decodeTextFile(files, "tokenizer.json")!));
  const normalizer = {
    type: "Sequence",
    normalizers: [{ type: "Lowercase" }, ...(spec.normalizer ? [spec.normalizer] : [])],
  };
  return new Map(files).set("tokenizer.json", Buffer.from(JSON.stringify({ ...spec, normalizer })));
}

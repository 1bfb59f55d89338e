// A GGUF file names the way in which text is cut into words, and does not hold it.

const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const [UPPER, LOWER] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];
const [DIGIT, THREE_DIGITS] = [String.raw`\p{N}`, String.raw`\p{N}{1,3}`];

const GPT_2 = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const likeGpt4 = (number: string, letters = String.raw`\p{L}`): string =>
  String.raw`${CONTRACTION}|${LEAD}[${letters}]+|${number}| ?[^\s${letters}\p{N}]+[\r\n]*|${SPACES}`.replace(
    String.raw`[\p{L}]`,
    String.raw`\p{L}`,
  );
const byCase = (number: string, suffix = ""): string =>
  String.raw`${LEAD}${UPPER}*${LOWER}+${suffix}|${LEAD}${UPPER}+${LOWER}*${suffix}|${number}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;
const DEEPSEEK_WORD = String.raw`[!-/:-@\[-\x60{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|${SPACES}`;

export interface PreTokenizer {
  /** Each cuts the pieces that the one before it left. */
  patterns: string[];
  /** Whether a word that is a token is taken whole, whatever the merges would make of it. */
  ignoresMerges?: boolean;
  /** For a file that does not say. */
  addsBos?: boolean;
}

const GROUPS: [names: string, PreTokenizer][] = [
  ["gpt-2 phi-2 mpt olmo exaone4", { patterns: [GPT_2] }],
  ["smollm starcoder refact command-r exaone", { patterns: [DIGIT, GPT_2] }],
  [
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2",
    { patterns: [likeGpt4(THREE_DIGITS)], ignoresMerges: true, addsBos: true },
  ],
  ["glm4 glm5", { patterns: [likeGpt4(THREE_DIGITS)], ignoresMerges: true }],
  ["dbrx smaug-bpe chatglm-bpe", { patterns: [likeGpt4(THREE_DIGITS)] }],
  ["qwen2 deepseek-r1-qwen stablelm2 hunyuan", { patterns: [likeGpt4(DIGIT)] }],
  ["qwen35", { patterns: [likeGpt4(DIGIT, String.raw`\p{L}\p{M}`)] }],
  ["gpt-4o llama4 minimax-m2", { patterns: [byCase(THREE_DIGITS, `${CONTRACTION}?`)] }],
  ["tekken pixtral", { patterns: [byCase(DIGIT)], ignoresMerges: true, addsBos: true }],
  ["deepseek-v3 hunyuan-dense", { patterns: [THREE_DIGITS, "[\u4e00-\u9fa5\u3040-\u30ff]+", DEEPSEEK_WORD] }],
];

/** By `tokenizer.ggml.pre`. */
export const PRE_TOKENIZERS = new Map(
  GROUPS.flatMap(([names, preTokenizer]) => names.split(" ").map((name) => [name, preTokenizer])),
);

// Writes a GGUF file's tokenizer as the files of a checkpoint, which gateways can load.
import { Code, quote, StatorError } from "../../common/stator-error.js";
import type { TextFiles } from "../text-files.js";
import { type GgufMetadata, type GgufTokenizer, TOKEN_TYPES } from "./gguf-metadata.js";
import { PRE_TOKENIZERS } from "./pre-tokenizers.js";

/** SentencePiece's space. */
const SPACE = "▁";
/** A file names one or two end tokens, and often not the one that ends a turn. */
const TURN_ENDS =
  "<|im_end|> <|eot_id|> <|eom_id|> <|eot|> <|endoftext|> <end_of_turn> <turn|> <|return|> <|call|>".split(" ");

interface Pipeline {
  normalizer?: object;
  pre_tokenizer?: object;
  decoder: object;
  model: { merges: string[][]; byte_fallback?: boolean; ignore_merges?: boolean };
  addsBos: boolean;
}

const PIPELINES: Record<string, (tokenizer: GgufTokenizer) => Pipeline> = {
  gpt2: byteLevel,
  llama: (tokenizer) => sentencePiece(mergesByScore(tokenizer), tokenizer.add_space_prefix ?? true),
  gemma4: (tokenizer) => sentencePiece(listedMerges(tokenizer), false),
};

export function textFilesOfGguf({ tokenizer, chatTemplate, toolTemplate }: GgufMetadata): TextFiles {
  const { tokens, token_type: types = [], bos_token_id: bosId = -1, eos_token_id: eosId = -1 } = tokenizer;
  if (!Object.hasOwn(PIPELINES, tokenizer.model)) throw unknownTokenizer("model", tokenizer.model);
  const { model, addsBos, ...steps } = PIPELINES[tokenizer.model]!(tokenizer);
  const addedTokens = tokens.flatMap((content, id) => {
    if (!Object.values(TOKEN_TYPES).includes(types[id]!) || content === "") return [];
    const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
    return { id, content, special: types[id] !== TOKEN_TYPES.userDefined, ...matching };
  });
  const bos = tokens[bosId];
  const json = {
    version: "1.0",
    added_tokens: addedTokens,
    ...steps,
    post_processor: bos !== undefined && (tokenizer.add_bos_token ?? addsBos) ? startingWith(bos, bosId) : null,
    model: { type: "BPE", vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), ...model },
  };
  const files = {
    "tokenizer.json": JSON.stringify(json),
    "tokenizer_config.json": JSON.stringify({ bos_token: bos, eos_token: tokens[eosId] }),
    "chat_template.jinja": chatTemplate,
    "additional_chat_templates/tool_use.jinja": toolTemplate,
  };
  return new Map(Object.entries(files).flatMap(([name, text]) => (text ? [[name, Buffer.from(text)]] : [])));
}

export function endTokensOfGguf({ tokens, eos_token_id, eot_token_id, eom_token_id }: GgufTokenizer): number[] {
  // In gpt-oss, which has <|call|>, this one only ends a part of a turn.
  const spellings = tokens.includes("<|call|>") ? TURN_ENDS : [...TURN_ENDS, "<|end|>"];
  const ids = [eos_token_id, eot_token_id, eom_token_id, ...spellings.map((spelling) => tokens.indexOf(spelling))];
  return [...new Set(ids.filter((id): id is number => id !== undefined && id >= 0 && id < tokens.length))];
}

function byteLevel(tokenizer: GgufTokenizer): Pipeline {
  const pre = PRE_TOKENIZERS.get(tokenizer.pre ?? "");
  if (!pre) throw unknownTokenizer("pre", tokenizer.pre);
  const splits = pre.patterns.map((Regex) => ({
    type: "Split",
    pattern: { Regex },
    behavior: "Isolated",
    invert: false,
  }));
  const bytes = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  return {
    pre_tokenizer: { type: "Sequence", pretokenizers: [...splits, bytes] },
    decoder: bytes,
    model: { merges: listedMerges(tokenizer), ignore_merges: pre.ignoresMerges ?? false },
    addsBos: pre.addsBos ?? false,
  };
}

function sentencePiece(merges: string[][], addsSpace: boolean): Pipeline {
  const replace = (from: string, content: string): object => ({ type: "Replace", pattern: { String: from }, content });
  const [prepend, strip] = [
    { type: "Prepend", prepend: SPACE },
    { type: "Strip", content: " ", start: 1, stop: 0 },
  ];
  const decoders = [replace(SPACE, " "), { type: "ByteFallback" }, { type: "Fuse" }, ...(addsSpace ? [strip] : [])];
  return {
    normalizer: { type: "Sequence", normalizers: [...(addsSpace ? [prepend] : []), replace(" ", SPACE)] },
    decoder: { type: "Sequence", decoders },
    model: { merges, byte_fallback: true },
    addsBos: true,
  };
}

/** A merge that names no token can never apply, and the library would refuse it. */
function listedMerges({ merges = [], tokens }: GgufTokenizer): string[][] {
  const known = new Set(tokens);
  return merges
    .map((merge) => [merge.slice(0, merge.indexOf(" ", 1)), merge.slice(merge.indexOf(" ", 1) + 1)])
    .filter(([left, right]) => known.has(left!) && known.has(right!) && known.has(left! + right!));
}

/** SentencePiece joins the neighbours that make the best-scored token, so each way to halve a token is a merge. */
function mergesByScore({ tokens, scores = [] }: GgufTokenizer): string[][] {
  const known = new Set(tokens);
  const bestFirst = [...tokens.keys()].sort((a, b) => scores[b]! - scores[a]! || a - b);
  return bestFirst.flatMap((id) => {
    const token = tokens[id]!;
    const halvings = Array.from({ length: token.length - 1 }, (_, at) => [token.slice(0, at + 1), token.slice(at + 1)]);
    return halvings.filter((halves) => halves.every((half) => known.has(half)));
  });
}

function startingWith(token: string, id: number): object {
  const [start, first, second] = [
    { SpecialToken: { id: token, type_id: 0 } },
    ...["A", "B"].map((part) => ({ Sequence: { id: part, type_id: 0 } })),
  ];
  const special_tokens = { [token]: { id: token, ids: [id], tokens: [token] } };
  return { type: "TemplateProcessing", single: [start, first], pair: [start, first, second], special_tokens };
}

function unknownTokenizer(key: string, value: unknown): StatorError {
  const advice = "Give --tokenizer with the hub id or the folder of the model that it was made from.";
  return new StatorError(
    Code.Unimplemented,
    `The GGUF file's tokenizer.ggml.${key}, ${quote(value)}, is not known. ${advice}`,
  );
}

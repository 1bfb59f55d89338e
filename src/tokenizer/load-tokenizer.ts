import type { AddedToken, Tokenizer } from "tokenizers";
import { z } from "zod";
import { nativeLibrary } from "../common/native.js";
import { Code, StatorError } from "../common/stator-error.js";
import { PlainTokenizer } from "./bpe/plain-tokenizer.js";
import { readWordwise } from "./bpe/word-boundaries.js";
import { createPieceDecoder, decoderSchema } from "./piece-decoder.js";
import { decodeTextFile, orMalformed, parseTextFile, type TextFiles } from "./text-files.js";
import { TokenTable } from "./token-table.js";
import { type AddedTokenSpec, addedTokenSchema, type TokenizerConfig } from "./tokenizer-config.js";
import { alwaysCut } from "./turn-cache.js";

const tokenizers = nativeLibrary<typeof import("tokenizers")>("tokenizers");

/** Sixteen times the largest vocabulary in use; keeps a corrupt id from sizing the token table. */
const MAX_VOCAB_SIZE = 2 ** 22;

const addedTokensSchema = z.looseObject({ added_tokens: z.array(addedTokenSchema).default([]) });
const tokenizerSchema = addedTokensSchema.extend({ decoder: decoderSchema.nullish() });

export interface LoadedTokenizer {
  /** Text to ids. */
  encoder: Tokenizer;
  /** Ids to text. */
  table: TokenTable;
  /** The spelling of each token that gives no text. */
  specialTokens: ReadonlyMap<number, string>;
  /** The tokens at which any text is cut, with their ids. */
  markers: ReadonlyMap<string, number>;
  /** Present if a word has the same tokens wherever it stands. */
  plain: PlainTokenizer | undefined;
}

/** Special tokens decode to no text, except those that `pickVisible` gives back. */
export function loadTokenizer(
  files: TextFiles,
  config: TokenizerConfig,
  pickVisible: (specialTokens: string[]) => string[] = () => [],
): LoadedTokenizer {
  if (!files.has("tokenizer.json")) throw noTokenizer();
  const spec = parseTextFile(files, "tokenizer.json", tokenizerSchema);
  const decoder = createPieceDecoder(spec.decoder);
  const { encoder, addedTokens } = openEncoder(files, config, spec.added_tokens);
  const pieces = orMalformed("tokenizer.json", () => listPieces(encoder));
  const visible = new Set(
    pickVisible([...addedTokens.values()].flatMap(({ content, special }) => (special ? content : []))),
  );
  const specialTokens = new Map<number, string>();
  for (const { content, special } of addedTokens.values()) {
    const id = encoder.tokenToId(content);
    if (!special || id === null || visible.has(content)) continue;
    pieces[id] = "";
    specialTokens.set(id, content);
  }
  const markers = new Map(
    alwaysCut([...addedTokens.values()]).map((content) => [content, encoder.tokenToId(content)!]),
  );
  const wordwise = readWordwise(spec, [...addedTokens.values()]);
  const plain = wordwise && new PlainTokenizer(wordwise, markers, [...addedTokens.keys()]);
  return { encoder, table: new TokenTable(pieces, decoder), specialTokens, markers, plain };
}

/** Only the way from text to ids. `listed` is the added tokens of tokenizer.json, if the caller has parsed it already. */
export function openEncoder(
  files: TextFiles,
  config: TokenizerConfig,
  listed?: AddedTokenSpec[],
): { encoder: Tokenizer; addedTokens: Map<string, AddedTokenSpec> } {
  const json = decodeTextFile(files, "tokenizer.json");
  if (json === undefined) throw noTokenizer();
  listed ??= parseTextFile(files, "tokenizer.json", addedTokensSchema).added_tokens;
  const library = tokenizers();
  const encoder = orMalformed("tokenizer.json", () => library.Tokenizer.fromString(json));
  // Settings left over from training would silently cut or pad prompts.
  encoder.disableTruncation();
  encoder.disablePadding();

  const addedTokens = new Map(listed.map((token) => [token.content, token]));
  const namedTokens = Object.values(config.specialTokens).map((content) =>
    addedTokenSchema.parse({ content, special: true }),
  );
  for (const token of [...config.addedTokens, ...namedTokens]) {
    if (addedTokens.has(token.content)) continue;
    addedTokens.set(token.content, token);
    encoder.addAddedTokens([toNative(token)]);
  }
  return { encoder, addedTokens };
}

function noTokenizer(): StatorError {
  return new StatorError(Code.FailedPrecondition, "The model has no tokenizer.json");
}

function toNative(token: AddedTokenSpec): AddedToken {
  return new (tokenizers().AddedToken)(token.content, token.special, {
    singleWord: token.single_word,
    leftStrip: token.lstrip,
    rightStrip: token.rstrip,
    normalized: token.normalized ?? !token.special,
  });
}

/** Each token as the vocabulary spells it, by id; empty where an id is unused. */
function listPieces(encoder: Tokenizer): string[] {
  const size = Object.values(encoder.getVocab(true)).reduce((highest, id) => Math.max(highest, id), -1) + 1;
  if (size > MAX_VOCAB_SIZE) throw new Error(`token ids must be below ${MAX_VOCAB_SIZE}, got ${size - 1}`);
  return Array.from({ length: size }, (_, id) => encoder.idToToken(id) ?? "");
}

import { z } from "zod";
import { Code, StatorError } from "../common/stator-error.js";

const stepSchema = z.object({
  type: z.string(),
  // Replace and Strip
  pattern: z.object({ String: z.string().optional() }).optional(),
  content: z.string().optional(),
  start: z.number().optional(),
  stop: z.number().optional(),
  // Metaspace
  replacement: z.string().optional(),
  prepend_scheme: z.string().optional(),
  add_prefix_space: z.boolean().optional(),
});

/** The `decoder` of tokenizer.json: one step, or a Sequence of them. */
export const decoderSchema = stepSchema.extend({ decoders: z.array(stepSchema).optional() });

type Step = z.infer<typeof stepSchema>;

/**
 * Gives the bytes that a piece (a token as the vocabulary spells it) stands for. `opensText` is set for the first
 * token of a text, where SentencePiece takes back the space that it added when encoding.
 */
export type PieceDecoder = (piece: string, opensText: boolean) => Buffer;

/**
 * The library runs its steps over a whole text. Only the pipelines that come down to a look-up per token are
 * accepted here, and each is matched as a whole, since the order of steps changes their meaning.
 */
export function createPieceDecoder(spec: z.infer<typeof decoderSchema> | null | undefined): PieceDecoder {
  const steps = spec ? (spec.decoders ?? [spec]) : [];
  const pipeline = steps.map((step) => step.type).join(", ");
  if (pipeline === "ByteLevel") return decodeByteLevel;
  if (SENTENCE_PIECE_PIPELINE.test(pipeline)) return sentencePieceDecoder(steps);
  throw unsupported(pipeline || "none");
}

/** Byte-level vocabularies spell a printable Latin-1 byte as itself, and the others as U+0100 onwards. */
export const BYTE_OF_CHARACTER = new Map<string, number>();
for (let byte = 0, standIn = 0x100; byte < 256; byte++) {
  const printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  BYTE_OF_CHARACTER.set(String.fromCharCode(printable ? byte : standIn++), byte);
}

export function decodeByteLevel(piece: string): Buffer {
  const bytes = Buffer.allocUnsafe(piece.length);
  for (let index = 0; index < piece.length; index++) {
    const byte = BYTE_OF_CHARACTER.get(piece[index]!);
    // Added tokens are plain text, and may hold characters outside the alphabet.
    if (byte === undefined) return Buffer.from(piece);
    bytes[index] = byte;
  }
  return bytes;
}

const SENTENCE_PIECE_PIPELINE = /^(Metaspace(, ByteFallback)?(, Fuse)?|Replace(, ByteFallback)?(, Fuse(, Strip)?)?)$/;
const BYTE_PIECE = /^<0x([0-9a-fA-F]{2})>$/;
const SPACE = 0x20;

function sentencePieceDecoder(steps: readonly Step[]): PieceDecoder {
  const restoreSpaces = spaceRestorer(steps[0]!);
  const hasByteFallback = steps.some((step) => step.type === "ByteFallback");
  const strip = steps.find((step) => step.type === "Strip");
  if (strip && (strip.content !== " " || strip.start !== 1 || strip.stop !== 0)) {
    throw unsupported("Strip of anything but one leading space");
  }
  return (piece, opensText) => {
    const text = restoreSpaces(piece, opensText);
    const hex = hasByteFallback ? BYTE_PIECE.exec(text)?.[1] : undefined;
    const bytes = hex ? Buffer.from(hex, "hex") : Buffer.from(text);
    return strip && opensText && bytes[0] === SPACE ? bytes.subarray(1) : bytes;
  };
}

function spaceRestorer(step: Step): (piece: string, opensText: boolean) => string {
  if (step.type === "Metaspace") {
    const marker = step.replacement ?? "▁";
    const prepends = step.prepend_scheme !== "never" && step.add_prefix_space !== false;
    return (piece, opensText) => piece.replaceAll(marker, opensText && prepends ? "" : " ");
  }
  const marker = step.pattern?.String;
  if (!marker || step.content !== " ") throw unsupported("Replace of anything but a fixed marker by a space");
  return (piece) => piece.replaceAll(marker, " ");
}

function unsupported(decoder: string): StatorError {
  return new StatorError(
    Code.Unimplemented,
    `The decoder in the model's tokenizer.json (${decoder}) is not supported; byte-level BPE and SentencePiece are`,
  );
}

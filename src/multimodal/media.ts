import { Code, StatorError } from "../common/stator-error.js";

export type MediaKind = "image" | "video" | "audio";

/** What one file may cost to decode. Past a limit it is refused before that cost is paid. */
export interface DecodeLimits {
  /** In a picture, or in one frame of a clip. */
  maxPixels: number;
  /** Of a clip or a recording. */
  maxSeconds: number;
  /** How long decoding may take. */
  timeoutMs: number;
}

/** Rows of 8-bit sRGB pixels, upright, with no padding. */
export interface RgbImage {
  width: number;
  height: number;
  data: Uint8Array;
}

/** One run's worth of input for a media model, such as a tile or a window of sound. Plain data. */
export interface Piece {
  values: Float32Array;
  /** For a transcriber, as in TranscribeRequest. */
  language?: string;
  prompt?: string;
}

export interface PreparedMedia {
  pieces: Piece[];
  /** What stands for the file in the prompt: one placeholder for each row of embeddings, in the pieces' order. */
  text: string;
}

/** The side of a media model that turns files into pieces. It never blocks the event loop for long. */
export interface MediaFrontEnd {
  readonly kinds: readonly MediaKind[];
  /** The token that the chat template writes for a file, and that embeddings replace. Empty for a transcriber. */
  readonly placeholder: string;
  /** Throws INVALID_ARGUMENT for a file that is corrupt or past a limit. */
  prepare(kind: MediaKind, bytes: Uint8Array, limits: DecodeLimits, signal: AbortSignal): Promise<PreparedMedia>;
}

/** Rows as wide as the language model, or the words that a transcriber heard. */
export type PieceResult = { embeddings?: Float32Array; text?: string; tokenIds?: number[]; language?: string };

/** The side of a media model that computes. A run blocks its thread. */
export interface PieceRunner {
  run(piece: Piece): Promise<PieceResult>;
  close(): Promise<void>;
}

/** For a bad file or URL. It takes no cause: a lower layer's error may quote a URL's secrets, and causes are logged. */
export function refusal(message: string): StatorError {
  return new StatorError(Code.InvalidArgument, message);
}

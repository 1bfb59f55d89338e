import { HOP_SAMPLES, WINDOW_SAMPLES } from "./log-mel.js";

/** Mel frames to each position of the encoder. */
export const CONVOLUTION_STRIDE = 2;
/** Positions that Qwen2-Audio averages into each row of embeddings. */
export const POOLED_POSITIONS = 2;

export const WINDOW_POSITIONS = positionsOf(WINDOW_SAMPLES);

/** How many of the encoder's positions these samples reach. */
export function positionsOf(samples: number): number {
  return Math.ceil(samples / (HOP_SAMPLES * CONVOLUTION_STRIDE));
}

/** How many rows of embeddings Qwen2-Audio gives for these samples. */
export function embeddingRowsOf(samples: number): number {
  return Math.floor(positionsOf(samples) / POOLED_POSITIONS);
}

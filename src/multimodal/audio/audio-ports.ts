/** The names of the audio graphs' inputs and outputs. */
export const AudioPort = {
  features: "features",
  /** How many of the window's positions the encoder's layers see. */
  positions: "positions",
  /** Whisper's last hidden states, or Qwen2-Audio's embeddings. */
  encoded: "encoded",
  token: "token",
  tokenPosition: "token_position",
  logits: "logits",
} as const;

/** A plane is one decoder layer's keys (even) or values (odd). These are of the sound, and come from the encoder. */
export function soundPort(plane: number): string {
  return `sound_${plane}`;
}

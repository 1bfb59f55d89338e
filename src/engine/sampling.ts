/** Validated sampling settings, with every default filled in. */
export interface SamplingSettings {
  /** 0 is greedy. */
  temperature: number;
  /** 0 keeps every token. */
  topK: number;
  topP: number;
  minP: number;
  seed: bigint;
}

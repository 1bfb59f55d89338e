/** A request's prompt, as its workers would get it. */
export interface Tokenized {
  tokens: readonly number[];
  /** The name that the model is served under. */
  model: string;
  contextLength: number;
}

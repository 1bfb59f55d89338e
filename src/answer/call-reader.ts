import { type Dialect, JsonTranscoder } from "./json-transcoder.js";
import type { Input } from "./markers.js";

/** What a reader has found since it was last asked. */
export interface CallOutput {
  arguments: string;
  /** What the model wrote in the call that is no part of it. */
  text: string;
}

/** Reads the body of what may be one call, as it arrives. */
export interface CallReader {
  /** Set once it is a call for certain. */
  readonly name: string | undefined;
  /** Whether it has read all that belongs to it. It has, after the last input. */
  readonly isDone: boolean;
  read(input: Input): CallOutput;
  /** Gives what was held back of a call that is cut short, which is not made to look whole. */
  cut(input: Input): CallOutput;
}

/** For arguments that are one value, after a marker that named the tool. */
export class ValueCallReader implements CallReader {
  readonly #value: JsonTranscoder;

  constructor(
    readonly name: string,
    dialect: Dialect,
  ) {
    this.#value = new JsonTranscoder(dialect);
  }

  get isDone(): boolean {
    return this.#value.isDone;
  }

  read(input: Input): CallOutput {
    return { arguments: this.#value.read(input), text: "" };
  }

  cut(input: Input): CallOutput {
    return { arguments: this.#value.cut(input), text: "" };
  }
}

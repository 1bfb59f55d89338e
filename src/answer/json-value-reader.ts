import { SPACE } from "./markers.js";

const ESCAPES: Readonly<Record<string, string>> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };

/** Reads one JSON value as it arrives. It finds the value's end, and does not check what lies before that. */
export interface ValueReader {
  readonly isDone: boolean;
  /** Gives where it stopped, and the value's new text. */
  read(input: string, from: number): [end: number, text: string];
}

/** A reader for the value that begins with `first`, or none if no value does. */
export function readerFor(first: string): ValueReader | undefined {
  if (first === '"') return new StringReader();
  if (first === "{" || first === "[") return new NestedReader();
  return /[-\dtfn]/.test(first) ? new ScalarReader() : undefined;
}

/** Gives a string's content, with its escapes undone. */
class StringReader implements ValueReader {
  isDone = false;
  #isOpen = false;
  #escape = "";
  /** Kept for its other half, since a lone one would not survive UTF-8. */
  #highSurrogate = "";

  read(input: string, from: number): [number, string] {
    let at = this.#isOpen ? from : from + 1;
    this.#isOpen = true;
    let text = "";
    while (at < input.length && !this.isDone) {
      const character = this.#decode(input[at++]!);
      if (character === "" && !this.isDone) continue;
      text += this.#highSurrogate;
      this.#highSurrogate = character >= "\ud800" && character <= "\udbff" ? character : "";
      if (this.#highSurrogate === "") text += character;
    }
    return [at, text];
  }

  #decode(character: string): string {
    if (this.#escape === "" && character !== "\\") {
      this.isDone = character === '"';
      return this.isDone ? "" : character;
    }
    const sequence = this.#escape + character;
    const isUnfinished = /^\\(u[\da-fA-F]{0,3})?$/.test(sequence);
    this.#escape = isUnfinished ? sequence : "";
    if (isUnfinished) return "";
    if (sequence.length === 2) return ESCAPES[character] ?? character;
    if (/^\\u[\da-fA-F]{4}$/.test(sequence)) return String.fromCharCode(Number.parseInt(sequence.slice(2), 16));
    return sequence.slice(0, -1) + this.#decode(character);
  }
}

/** Gives an object or an array as it was written. */
class NestedReader implements ValueReader {
  isDone = false;
  #depth = 0;
  #inString = false;
  #isEscaped = false;

  read(input: string, from: number): [number, string] {
    let at = from;
    for (; at < input.length && !this.isDone; at++) {
      const character = input[at];
      if (this.#isEscaped) this.#isEscaped = false;
      else if (character === '"') this.#inString = !this.#inString;
      else if (this.#inString) this.#isEscaped = character === "\\";
      else if (character === "{" || character === "[") this.#depth++;
      else if (character === "}" || character === "]") this.isDone = --this.#depth === 0;
      else if (character === "<") {
        // A marker: the model left out a bracket, and what follows is no part of this value.
        this.isDone = true;
        break;
      }
    }
    return [at, input.slice(from, at)];
  }
}

/** Passes over a number, true, false or null. */
class ScalarReader implements ValueReader {
  isDone = false;

  read(input: string, from: number): [number, string] {
    let at = from;
    while (at < input.length && !`${SPACE},}<`.includes(input[at]!)) at++;
    this.isDone = at < input.length;
    return [at, ""];
  }
}

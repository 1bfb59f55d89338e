import { anyOf } from "../common/any-of.js";

export const THINK_OPEN = "<think>";
export const THINK_CLOSE = "</think>";
export const SPACE = " \n\r\t";

/** The most white space that is held back in case a marker follows it. */
const MAX_GAP = 256;

/** Where the text before a marker ends, and the marker, if it has arrived whole. */
export interface MarkerMatch {
  /** What lies between here and the marker is white space. Without a marker, the rest must wait for more input. */
  textEnd: number;
  marker?: string;
  /** Just after the marker. */
  end: number;
}

/** Finds the first of some markers in streamed text. */
export class MarkerSearch {
  readonly #pattern: RegExp;
  readonly #initials: string;
  readonly #longest: number;

  constructor(private readonly markers: readonly string[]) {
    this.#pattern = new RegExp(anyOf(markers), "g");
    this.#initials = markers.map((marker) => marker[0]).join("");
    this.#longest = Math.max(...markers.map(({ length }) => length));
  }

  find(input: string, from: number): MarkerMatch {
    this.#pattern.lastIndex = from;
    const match = this.#pattern.exec(input);
    const start = match?.index ?? this.#startOfUnfinished(input, from);
    const earliest = Math.max(from, start - MAX_GAP);
    let textEnd = start;
    while (textEnd > earliest && SPACE.includes(input[textEnd - 1]!)) textEnd--;
    return match ? { textEnd, marker: match[0], end: start + match[0].length } : { textEnd, end: input.length };
  }

  #startOfUnfinished(input: string, from: number): number {
    for (let at = Math.max(from, input.length - this.#longest + 1); at < input.length; at++) {
      if (this.#initials.includes(input[at]!) && couldBegin(this.markers, input, at)) return at;
    }
    return input.length;
  }
}

/** Whether one of the markers comes next, after some `filler`: where it ends if so, or that it is too early to say. */
export function expectMarker(
  input: string,
  from: number,
  markers: readonly string[],
  filler: string,
): { marker: string; end: number } | "wait" | "no" {
  const at = skip(input, from, filler, from + MAX_GAP);
  const marker = markers.find((candidate) => input.startsWith(candidate, at));
  if (marker !== undefined) return { marker, end: at + marker.length };
  return couldBegin(markers, input, at) ? "wait" : "no";
}

/** The first place from `from` that holds none of `characters`. */
export function skip(input: string, from: number, characters: string, limit = input.length): number {
  const end = Math.min(limit, input.length);
  let at = from;
  while (at < end && characters.includes(input[at]!)) at++;
  return at;
}

function couldBegin(markers: readonly string[], input: string, at: number): boolean {
  const rest = input.slice(at);
  return markers.some((marker) => marker.startsWith(rest));
}

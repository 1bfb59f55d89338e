import { isStringOrNull, jsonTypeOf, type Parameter } from "../request/tool-parameters.js";
import type { CallFormat, TagsBody } from "./call-format.js";
import type { CallOutput, CallReader } from "./call-reader.js";
import { escaped, transcode } from "./json-transcoder.js";
import { closersIn, type Input, LEADING_SPACE, type Marker, MarkerSet } from "./markers.js";

/** The markers of a format whose arguments are tags. */
export class TagsSyntax {
  readonly opens: MarkerSet<"value" | "string">;
  readonly closes: MarkerSet<"close">;
  /** What may come after a call's name. */
  readonly firsts: string[];
  /** The white space that the format puts on each side of a value. */
  readonly padding: [before: string, after: string];

  constructor(
    readonly body: TagsBody,
    format: CallFormat,
  ) {
    const { open, close, stringOpen, separator = "" } = body;
    const opens: Marker<"value" | "string">[] = [{ meaning: "value", pattern: open }];
    if (stringOpen) opens.push({ meaning: "string", pattern: stringOpen });
    const later = separator.trim() ? opens.map((marker) => ({ ...marker, pattern: separator + marker.pattern })) : [];
    const callClose = `${format.close}${format.section?.close ?? ""}`;
    this.firsts = [...opens.map(({ pattern }) => pattern), ...closersIn(callClose).slice(0, 1), "{end}"];
    this.opens = new MarkerSet([...later, ...opens]);
    // A value may hold its own closing marker, so that ends it only before what can follow an argument.
    const sequels = [...later.map(({ pattern }) => pattern), ...this.firsts];
    this.closes = new MarkerSet([
      ...sequels.map((ahead) => ({ meaning: "close" as const, pattern: close.trim(), ahead })),
      ...(callClose.trim() ? [{ meaning: "close" as const, pattern: callClose.trim(), ahead: "{end}" }] : []),
    ]);
    this.padding = [open.slice(open.trimEnd().length), close.slice(0, close.length - close.trimStart().length)];
  }
}

interface Value {
  /** A string that is certainly one is given out as it arrives. Any other value is held until it ends. */
  isStreamed: boolean;
  /** The types to try. Empty is any. */
  types: ReadonlySet<string>;
  held: string;
  isPadded: boolean;
}

const STRING_OR_CONSTANT = /"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'|[Tt]rue|[Ff]alse|null|None/g;
const ANY_TYPE: ReadonlySet<string> = new Set();

/** Reads arguments that are each between markers, and types them by the tool's schema. */
export class TagsCallReader implements CallReader {
  isDone = false;
  #count = 0;
  #value: Value | undefined;
  #json = "";

  /** `isHeld` if a grammar holds the call to its schema, and so has all but text parameters written as JSON. */
  constructor(
    readonly name: string,
    private readonly syntax: TagsSyntax,
    private readonly parameters: ReadonlyMap<string, Parameter>,
    private readonly isHeld: boolean,
  ) {}

  read(input: Input): CallOutput {
    this.#json = "";
    let canGoOn = true;
    while (canGoOn && !this.isDone) canGoOn = this.#value ? this.#readValue(input, this.#value) : this.#readOpen(input);
    return { arguments: this.#json, text: "" };
  }

  cut(input: Input): CallOutput {
    if (!this.#value) return { arguments: "", text: "" };
    const { held, isStreamed } = this.#value;
    return { arguments: isStreamed ? escaped(input.take()) : held + input.take(), text: "" };
  }

  #readOpen(input: Input): boolean {
    const match = this.syntax.opens.expect(input);
    if (match === "wait") return false;
    if (!match) {
      this.#json += this.#count === 0 ? "{}" : "}";
      this.isDone = true;
      return true;
    }
    const { stringOpen, quotesStrings } = this.syntax.body;
    const key = match.word.trim();
    const parameter = this.parameters.get(key);
    const isJson = quotesStrings || stringOpen !== undefined || (this.isHeld && !parameter?.isText);
    const types = isJson ? ANY_TYPE : (parameter?.types ?? ANY_TYPE);
    const isStreamed = match.meaning === "string" || (types.size === 1 && types.has("string"));
    this.#json += `${this.#count++ === 0 ? "{" : ", "}${JSON.stringify(key)}: ${isStreamed ? '"' : ""}`;
    this.#value = { isStreamed, types, held: "", isPadded: true };
    return true;
  }

  #readValue(input: Input, value: Value): boolean {
    const [before, after] = this.syntax.padding;
    if (value.isPadded) {
      if (!input.isLast && input.text.length < before.length) return false;
      if (input.text.startsWith(before)) input.take(before.length);
      value.isPadded = false;
    }
    const { before: text, match } = this.syntax.closes.find(input);
    const space = LEADING_SPACE.exec(match?.text ?? "")?.[0] ?? "";
    const content = text + (space.endsWith(after) ? space.slice(0, space.length - after.length) : space);
    if (value.isStreamed) this.#json += escaped(content);
    else value.held += content;
    if (!match && !input.isLast) return false;
    this.#json += value.isStreamed ? '"' : typed(value.held, value.types);
    this.#value = undefined;
    return true;
  }
}

/** The JSON for a value that was written without quotes. It is a string unless it reads as another type that may be. */
function typed(text: string, types: ReadonlySet<string>): string {
  const json = transcode(text);
  if (json === undefined) return JSON.stringify(text);
  const type = jsonTypeOf(JSON.parse(json));
  if (type === "string") return json === text.trim() && !isStringOrNull(types) ? json : JSON.stringify(text);
  if (types.size > 0 && !types.has("string")) return json;
  // Where a string may be meant, text such as "[draft]" is not mended into an array.
  const isLiteral = outlineOf(text) === outlineOf(json);
  return isLiteral && (types.size === 0 || types.has(type)) ? json : JSON.stringify(text);
}

/** A literal of JSON or Python, with each string and constant reduced to one sign. */
function outlineOf(literal: string): string {
  return literal.trim().replace(STRING_OR_CONSTANT, "_");
}

// JSON.parse moves keys such as "2024" to the front of an object and rounds large numbers, but a model sees a schema's
// keys in their order and its numbers as text. These read JSON as it was written.

/** Of any JSON in a request. Much that reads JSON does so by recursion. */
export const MAX_JSON_DEPTH = 128;

const INDEX = /^\d+$/;
const INDEX_KEY = /"\d+"\s*:/;
const NEXT_VALUE = /[^ \t\r\n,:]/g;
const AFTER_LITERAL = /[ \t\r\n,:\]}]/g;
const QUOTE_OR_BRACKET = /["[\]{}]/g;
const [QUOTE, BACKSLASH, ZERO, NINE, MINUS] = [0x22, 0x5c, 0x30, 0x39, 0x2d];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const [SPACE, COMMA, COLON] = [0x20, 0x2c, 0x3a];

export function isJsonObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function holdsJsonObject(text: string): boolean {
  try {
    return isJsonObject(JSON.parse(text));
  } catch {
    return false;
  }
}

/** What parsing would make. Integers are apart, since they cost a tenth as much and prompts hold many. */
export interface ValueCount {
  /** Keys too. */
  values: number;
  integers: number;
  /** Those of the values that are objects or keys. */
  objects: number;
}

/**
 * Measures JSON text, and builds nothing. It stops once there are more than `mostValues`. Of text that is not JSON, it
 * counts at least what a parser would reach.
 */
export function measureJson(json: string, mostValues = Number.POSITIVE_INFINITY): ValueCount & { depth: number } {
  let [values, integers, objects, depth, deepest] = [0, 0, 0, 0, 0];
  let literal: "integer" | "other" | undefined;
  for (let index = 0; index < json.length && values <= mostValues; index++) {
    const code = json.charCodeAt(index);
    if ((code >= ZERO && code <= NINE) || code === MINUS) {
      if (!literal) integers++;
      literal ??= "integer";
    } else if (code <= SPACE || code === COMMA || code === COLON) {
      if (code === COLON) objects++;
      literal = undefined;
    } else if (code === QUOTE) {
      values++;
      index = closingQuote(json, index);
    } else if (code === OPEN_ARRAY || code === OPEN_OBJECT) {
      values++;
      if (code === OPEN_OBJECT) objects++;
      deepest = Math.max(deepest, ++depth);
    } else if (code === CLOSE_ARRAY || code === CLOSE_OBJECT) depth--;
    else if (literal !== "other") {
      if (literal) integers--;
      values++;
      literal = "other";
    }
  }
  return { values, integers, objects, depth: deepest };
}

export function nestsDeeperThan(json: string, limit: number): boolean {
  return measureJson(json).depth > limit;
}

/** As `JSON.parse`, but each object lists its keys in the order in which they were written. */
export function parseInOrder(json: string): unknown {
  const parsed: unknown = JSON.parse(json);
  return INDEX_KEY.test(json) ? new JsonReader(json).value(Number, (members) => objectInOrder([...members])) : parsed;
}

/** As `Object.fromEntries`, for distinct keys. The result is not to be changed, and a copy of it loses the order. */
export function objectInOrder(entries: [string, unknown][]): Record<string, unknown> {
  const object = Object.fromEntries(entries);
  const keys = entries.map(([key]) => key);
  return keys.some((key) => INDEX.test(key)) ? new Proxy(object, { ownKeys: () => keys }) : object;
}

/** A value within valid JSON, as its sender wrote it. */
export class JsonSource {
  #members: Map<string, JsonSource> | undefined;

  constructor(readonly text: string) {}

  /** The path must exist. */
  at(...[key, ...rest]: (string | number)[]): JsonSource {
    if (key === undefined) return this;
    this.#members ??= new JsonReader(this.text).members((reader) => new JsonSource(reader.text()));
    return this.#members.get(String(key))!.at(...rest);
  }
}

/** Walks JSON that is known to be valid. Each method takes the next value. */
export class JsonReader {
  #at = 0;

  constructor(private readonly json: string) {}

  /** Parses it, and leaves the making of numbers and objects to the caller. */
  value(toNumber: (literal: string) => unknown, toObject: (members: Map<string, unknown>) => unknown): unknown {
    const first = this.#peek();
    if ('"tfn'.includes(first)) return JSON.parse(this.text());
    if (first !== "{" && first !== "[") return toNumber(this.text());
    const members = this.members(() => this.value(toNumber, toObject));
    return first === "{" ? toObject(members) : [...members.values()];
  }

  /** Of an object by key, or of an array by index. `read` must take one value. */
  members<Member>(read: (reader: this) => Member): Map<string, Member> {
    const members = new Map<string, Member>();
    const closing = this.#peek() === "{" ? "}" : "]";
    this.#at++;
    while (this.#peek() !== closing) {
      members.set(closing === "}" ? this.#key() : String(members.size), read(this));
    }
    this.#at++;
    return members;
  }

  text(): string {
    const { json } = this;
    const first = this.#peek();
    const start = this.#at;
    if (first === '"') this.#at = closingQuote(json, start) + 1;
    else if (first === "{" || first === "[") this.#at = closingBracket(json, start) + 1;
    else this.#at = find(AFTER_LITERAL, json, start);
    return json.slice(start, this.#at);
  }

  #key(): string {
    const text = this.text();
    return text.includes("\\") ? JSON.parse(text) : text.slice(1, -1);
  }

  #peek(): string {
    this.#at = find(NEXT_VALUE, this.json, this.#at);
    return this.json[this.#at]!;
  }
}

/** Where `pattern`, which matches one character, next does so. The text's length if nowhere. */
function find(pattern: RegExp, json: string, from: number): number {
  pattern.lastIndex = from;
  return pattern.test(json) ? pattern.lastIndex - 1 : json.length;
}

function closingBracket(json: string, opening: number): number {
  let depth = 0;
  for (let at = opening; at < json.length; at = find(QUOTE_OR_BRACKET, json, at + 1)) {
    const character = json[at];
    if (character === '"') at = closingQuote(json, at);
    else if (character === "{" || character === "[") depth++;
    else if (--depth === 0) return at;
  }
  return json.length;
}

function closingQuote(json: string, opening: number): number {
  for (let from = opening + 1, at = json.indexOf('"', from); at >= 0; at = json.indexOf('"', from)) {
    let backslashes = 0;
    while (json.charCodeAt(at - 1 - backslashes) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
    // A search for each of a long run of escaped quotes would take far longer than a walk.
    for (from = at + 1; json.charCodeAt(from) === BACKSLASH; ) from += 2;
  }
  return json.length;
}

// JSON.parse moves keys such as "2024" to the front of an object and rounds large numbers, but a model sees a schema's
// keys in their order and its numbers as text. These read JSON as it was written.

/** Of any JSON in a request. Much that reads JSON does so by recursion. */
export const MAX_JSON_DEPTH = 128;

const INDEX = /^\d+$/;
const INDEX_KEY = /"\d+"\s*:/;
const SEPARATORS = " \t\r\n,:";
const AFTER_LITERAL = `${SEPARATORS}]}`;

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

/** Whether JSON text nests deeper than `limit`. It stops at the first place that does, and builds nothing. */
export function nestsDeeperThan(json: string, limit: number): boolean {
  let depth = 0;
  for (let index = 0; index < json.length; index++) {
    const character = json[index];
    if (character === '"') index = closingQuote(json, index);
    else if (character === "}" || character === "]") depth--;
    else if ((character === "{" || character === "[") && ++depth > limit) return true;
  }
  return false;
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
  #members: Map<string, string> | undefined;

  constructor(readonly text: string) {}

  /** The path must exist. */
  at(...[key, ...rest]: (string | number)[]): JsonSource {
    if (key === undefined) return this;
    this.#members ??= new JsonReader(this.text).members((reader) => reader.text());
    return new JsonSource(this.#members.get(String(key))!).at(...rest);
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
      members.set(closing === "}" ? JSON.parse(this.text()) : String(members.size), read(this));
    }
    this.#at++;
    return members;
  }

  text(): string {
    const { json } = this;
    const isLiteral = !'"{['.includes(this.#peek());
    let end = this.#at;
    let depth = 0;
    do {
      const character = json[end];
      if (character === '"') end = closingQuote(json, end);
      else if (character === "{" || character === "[") depth++;
      else if (character === "}" || character === "]") depth--;
    } while (++end < json.length && (isLiteral ? !AFTER_LITERAL.includes(json[end]!) : depth > 0));
    const text = json.slice(this.#at, end);
    this.#at = end;
    return text;
  }

  #peek(): string {
    while (SEPARATORS.includes(this.json[this.#at]!)) this.#at++;
    return this.json[this.#at]!;
  }
}

function closingQuote(json: string, opening: number): number {
  for (let end = json.indexOf('"', opening + 1); end >= 0; end = json.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (json[end - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return json.length;
}

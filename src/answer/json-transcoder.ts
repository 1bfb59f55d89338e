import { Input, LEADING_SPACE, MAX_GAP } from "./markers.js";

const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
const BARE_KEY = /^[^:=,{}()[\]"<\n]{1,256}/;
const BARE_VALUE = /^[^,{}()[\]"<\n]{1,1024}/;
const CONSTANTS = new Map(
  Object.entries({ true: "true", True: "true", false: "false", False: "false", null: "null", None: "null" }),
);
const CLOSERS: Readonly<Record<string, string>> = { "{": "}", "[": "]", "(": ")" };
const JSON_ESCAPE = /^\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/;
const PYTHON_ESCAPE = /^\\(?:x([\da-fA-F]{2})|U(000[\da-fA-F]{5}))/;
const UNFINISHED_ESCAPE = /^\\(?:u[\da-fA-F]{0,3}|x[\da-fA-F]?|U[\da-fA-F]{0,7})?$/;

/** What follows a quote that ends its string, and the start of that. Any other quote is part of the string. */
interface Sequel {
  whole: RegExp;
  begun: RegExp;
}
const AFTER_STRING: Sequel = { whole: /^\s*[,:=}\])<]|^\s+"|^\s{256}/, begun: /^\s*$/ };
/** For a keyword argument whose quotes are not escaped: the next keyword, the next call or the end of the list. */
const AFTER_KEYWORD: Sequel = {
  whole: /^(?:, ?[\w-]{1,128}=|\), ?[\w.:-]{1,128}\((?:\)|[\w-]{1,128}=)|\)\]\s?<)/,
  begun: /^(?:, ?[\w-]{0,128}|\)(?:, ?[\w.:-]{0,128}(?:\([\w-]{0,128})?|\]\s?)?)?$/,
};

export interface Dialect {
  /** Whether the outermost brackets are round, and hold keyword arguments. */
  hasKeywords?: boolean;
  /** Stands on both sides of a string that has no escapes. A single character counts only in the outermost brackets. */
  rawQuote?: string | undefined;
}

export function escaped(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

/** The JSON for a text that is one value and nothing else. */
export function transcode(text: string): string | undefined {
  const input = new Input(text, true);
  const json = new JsonTranscoder().read(input);
  return json !== "" && input.text.trim() === "" ? json : undefined;
}

/**
 * Turns one value into valid JSON as it arrives. Valid JSON passes unchanged. It also takes Python's literals, bare
 * keys and words, raw line breaks, and stray or missing commas and brackets. At anything else it closes what is open,
 * and leaves the rest unread.
 */
export class JsonTranscoder {
  isDone = false;
  readonly #open: { closer: string; isObject: boolean }[] = [];
  #expected: "value" | "key" | "colon" | "comma" = "value";
  /** With the white space after it. Held, since JSON allows none before a closing bracket. */
  #comma = "";
  #string: { quote: string; isRaw: boolean } | undefined;
  #json = "";

  constructor(private readonly dialect: Dialect = {}) {}

  /** Gives the JSON for what it takes of the input. */
  read(input: Input): string {
    this.#json = "";
    let canGoOn = true;
    while (canGoOn && !this.isDone && input.text !== "") {
      canGoOn = this.#string ? this.#readString(input, this.#string) : this.#readToken(input);
    }
    if (input.isLast) this.#closeAll();
    return this.#json;
  }

  /** What was held back of a value that is cut short. */
  cut(input: Input): string {
    return this.#comma + input.take();
  }

  #readToken(input: Input): boolean {
    const { text } = input;
    const first = text[0]!;
    const { rawQuote = "", hasKeywords } = this.dialect;
    const space = LEADING_SPACE.exec(text)?.[0];
    const isRaw = rawQuote !== "" && text.startsWith(rawQuote) && (rawQuote.length > 1 || this.#open.length === 1);
    if (space) this.#addSpace(input.take(space.length));
    else if (!input.isLast && rawQuote.length > text.length && rawQuote.startsWith(text)) return false;
    else if (this.#open.length > 0 && "}])".includes(first)) {
      if (first === this.#open.at(-1)!.closer) input.take(1);
      this.#close();
    } else if (this.#open.length > 0 && first === ",") {
      input.take(1);
      this.#separate();
    } else if (this.#expected === "colon") {
      if (first !== ":" && first !== "=") return this.#closeAll();
      input.take(1);
      this.#json += ":";
      this.#expected = "value";
    } else if (isRaw || first === '"' || first === "'") {
      if (this.#expected === "comma") this.#separate();
      this.#string = { quote: input.take(isRaw ? rawQuote.length : 1), isRaw };
      this.#write('"');
    } else if (this.#expected === "value" && first in CLOSERS) {
      const isObject = first === "{" || (first === "(" && this.#open.length === 0 && hasKeywords === true);
      this.#open.push({ closer: CLOSERS[input.take(1)]!, isObject });
      this.#write(isObject ? "{" : "[");
      this.#expected = isObject ? "key" : "value";
    } else return this.#expected === "comma" ? this.#closeAll() : this.#readWord(input);
    return true;
  }

  #readWord(input: Input): boolean {
    const isKey = this.#expected === "key";
    const written = (isKey ? BARE_KEY : BARE_VALUE).exec(input.text)?.[0] ?? "";
    const word = written.trimEnd();
    if (written.length === input.text.length && !input.isLast) return false;
    if (word === "") return this.#closeAll();
    input.take(word.length);
    const literal = isKey ? undefined : NUMBER.test(word) ? word : CONSTANTS.get(word);
    this.#write(literal ?? JSON.stringify(word));
    this.#endToken();
    return true;
  }

  #readString(input: Input, { quote, isRaw }: { quote: string; isRaw: boolean }): boolean {
    const { text, isLast } = input;
    let plain = 0;
    while (plain < text.length && text[plain] !== quote[0] && (isRaw || text[plain] !== "\\")) plain++;
    if (plain > 0) this.#json += escaped(input.take(plain));
    else if (text[0] === "\\" && !isRaw) return this.#readEscape(input, quote);
    else if (!text.startsWith(quote)) {
      if (!isLast && quote.startsWith(text)) return false;
      this.#json += escaped(input.take(1));
    } else {
      const { whole, begun } = isRaw ? AFTER_KEYWORD : AFTER_STRING;
      const after = text.slice(quote.length, 2 * MAX_GAP);
      const isEnd = quote.length > 1 || whole.test(after);
      const mayBeEnd = !isEnd && begun.test(after);
      if (mayBeEnd && !isLast) return false;
      const taken = input.take(quote.length);
      if (isEnd || mayBeEnd) this.#endString();
      else this.#json += escaped(taken);
    }
    return true;
  }

  #readEscape(input: Input, quote: string): boolean {
    const { text } = input;
    if (!input.isLast && UNFINISHED_ESCAPE.test(text)) return false;
    const valid = JSON_ESCAPE.exec(text);
    const python = quote === "'" ? PYTHON_ESCAPE.exec(text) : null;
    if (valid) this.#json += input.take(valid[0].length);
    else if (python)
      this.#json += escaped(String.fromCodePoint(Number.parseInt(input.take(python[0].length).slice(2), 16)));
    else this.#json += text[1] === "'" ? input.take(2)[1] : escaped(input.take(1));
    return true;
  }

  #addSpace(space: string): void {
    if (this.#comma !== "") this.#comma = (this.#comma + space).slice(0, MAX_GAP);
    else if (this.#open.length > 0) this.#json += space;
  }

  #write(json: string): void {
    this.#json += this.#comma + json;
    this.#comma = "";
  }

  #endString(): void {
    this.#string = undefined;
    this.#json += '"';
    this.#endToken();
  }

  #endToken(): void {
    this.#expected = this.#expected === "key" ? "colon" : "comma";
    this.isDone = this.#open.length === 0;
  }

  /** Gives a key that has no value a null. */
  #finishMember(): void {
    if (this.#expected === "colon") this.#json += ":null";
    else if (this.#expected === "value" && this.#open.at(-1)!.isObject) this.#json += "null";
    else return;
    this.#expected = "comma";
  }

  #separate(): void {
    this.#finishMember();
    if (this.#expected !== "comma") return;
    this.#comma = ",";
    this.#expected = this.#open.at(-1)!.isObject ? "key" : "value";
  }

  #close(): void {
    this.#finishMember();
    this.#comma = "";
    this.#json += this.#open.pop()!.isObject ? "}" : "]";
    this.#expected = "comma";
    this.isDone = this.#open.length === 0;
  }

  #closeAll(): false {
    if (this.#string) this.#endString();
    while (this.#open.length > 0) this.#close();
    this.isDone = true;
    return false;
  }
}

import type { ToolCallPiece } from "./answer-parser.js";
import type { JsonBody } from "./call-format.js";
import { readerFor, type ValueReader } from "./json-value-reader.js";
import { SPACE } from "./markers.js";

/** How much may come before a call's name, which is a lot if the arguments do. More than this is text. */
const MAX_UNNAMED_LENGTH = 1024 * 1024;
/** Of a key or a name. */
const MAX_WORD_LENGTH = 256;

/** What tells a call from other JSON. */
export interface CallRules {
  body: JsonBody;
  /** For calls without markers: the tools that there are. Another name, or an unknown key before the name, is no call. */
  names?: ReadonlySet<string> | undefined;
  /** Where the answer may be any JSON: a call has its name first, and next the first arguments key with an object. */
  isExact?: boolean;
}

type Expected = "{" | "key" | ":" | "value" | ",";
type Slot = "key" | "name" | "arguments" | "other";

/** Reads what may be one call, a JSON object with a name and arguments, as it arrives. */
export class CallReader {
  /** Whether it has read all that belongs to it. */
  hasEnded = false;
  /** Whether it is a call for certain, and its name has been given out. */
  isCall = false;
  #raw = "";
  #expected: Expected = "{";
  #value: ValueReader | undefined;
  #slot: Slot = "key";
  #word = "";
  #name = "";
  #hasArgumentsKey = false;
  #hasArguments = false;
  #newArguments = "";
  #isAnnounced = false;

  constructor(
    private readonly index: number,
    private readonly rules: CallRules,
  ) {}

  /** All that it has read, if that is not a call. */
  get text(): string {
    return this.#raw;
  }

  /** Gives where it stopped, which is the end of the input unless it has ended. */
  read(input: string, from: number): number {
    let at = from;
    while (at < input.length && !this.hasEnded) {
      const room = this.isCall ? input.length : MAX_UNNAMED_LENGTH - this.#raw.length;
      const start = at;
      if (room <= 0) this.hasEnded = true;
      else at = this.#value ? this.#readValue(input.slice(0, at + room), at) : this.#readPunctuation(input, at);
      if (!this.isCall) this.#raw += input.slice(start, at);
    }
    return at;
  }

  /** What is new of the call. Once it has ended, one without arguments gets "{}". */
  take(): ToolCallPiece | undefined {
    if (!this.isCall) return undefined;
    const piece: ToolCallPiece = { index: this.index, arguments: this.#newArguments };
    if (this.hasEnded && !this.#hasArguments) piece.arguments = "{}";
    if (!this.#isAnnounced) piece.name = this.#name;
    this.#isAnnounced = true;
    this.#newArguments = "";
    return piece.name === undefined && piece.arguments === "" ? undefined : piece;
  }

  #readPunctuation(input: string, at: number): number {
    const character = input[at]!;
    const expected = this.#expected;
    if (SPACE.includes(character)) return at + 1;
    if (character === expected) {
      this.#expected = expected === ":" ? "value" : "key";
      return at + 1;
    }
    if (expected === "value" || (expected === "key" && character === '"')) {
      this.#beginValue(character);
      return at;
    }
    this.hasEnded = true;
    return character === "}" && expected !== "{" ? at + 1 : at;
  }

  #beginValue(first: string): void {
    if (this.#expected === "key") this.#slot = "key";
    this.#word = "";
    this.#value = readerFor(first);
    if (this.#slot === "arguments" && this.rules.isExact) this.isCall = first === "{";
    const isWrong = this.#slot === "name" ? first !== '"' : this.#slot === "arguments" && this.#isUnproven;
    this.hasEnded = this.#value === undefined || isWrong;
  }

  get #isUnproven(): boolean {
    return this.rules.isExact === true && !this.isCall;
  }

  #readValue(input: string, from: number): number {
    const [end, text] = this.#value!.read(input, from);
    if (this.#slot === "arguments") {
      this.#newArguments += text;
      this.#hasArguments ||= text !== "";
    } else if (this.#word.length <= MAX_WORD_LENGTH) this.#word += text;
    if (!this.#value!.isDone) return end;
    this.#value = undefined;
    this.#expected = this.#slot === "key" ? ":" : ",";
    if (this.#slot === "key") this.#acceptKey(this.#word);
    else if (this.#slot === "name") this.#acceptName(this.#word);
    return end;
  }

  #acceptKey(key: string): void {
    const { names, isExact, body } = this.rules;
    if (key === body.nameKey && this.#name === "") this.#slot = "name";
    else if (body.argumentsKeys.includes(key) && !this.#hasArgumentsKey) this.#slot = "arguments";
    else this.#slot = "other";
    this.#hasArgumentsKey ||= this.#slot === "arguments";
    if (this.isCall) return;
    if (isExact) this.hasEnded = key !== (this.#name === "" ? body.nameKey : body.argumentsKeys[0]);
    else if (names) this.hasEnded = this.#slot === "other" && !body.ignoredKeys?.includes(key);
  }

  #acceptName(name: string): void {
    const { names, isExact } = this.rules;
    this.#name = name;
    this.hasEnded = names ? !names.has(name) : name === "" || name.length > MAX_WORD_LENGTH;
    this.isCall = !this.hasEnded && !isExact;
  }
}

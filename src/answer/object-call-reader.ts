import type { ObjectBody } from "./call-format.js";
import type { CallOutput, CallReader } from "./call-reader.js";
import { JsonTranscoder, transcode } from "./json-transcoder.js";
import { type Input, MarkerSet } from "./markers.js";

const PUNCTUATION = new MarkerSet([
  { meaning: "key", pattern: '"{key}" :' },
  { meaning: "comma", pattern: "," },
  { meaning: "end", pattern: "}" },
]);
const NAME = new MarkerSet([{ meaning: "name", pattern: '"{key}"' }]);
const ALWAYS_IGNORED = ["id", "type"];

/** What tells a call from other JSON. */
export interface ObjectRules {
  body: ObjectBody;
  /** For a call without markers: the tools that there are. Another name, or an unknown key before the name, is no call. */
  names: ReadonlySet<string> | undefined;
  /** Where the answer may be any JSON: a call has its name first, and next the first arguments key with an object. */
  isExact: boolean;
  hasParameter(tool: string, key: string): boolean;
}

interface Member {
  key: string;
  json: string;
}

/** Reads a JSON object with a name and arguments, from just after its opening brace. */
export class ObjectCallReader implements CallReader {
  name: string | undefined;
  isDone = false;
  #writtenName: string | undefined;
  #member: (Member & { value: JsonTranscoder }) | undefined;
  /** The member that holds the arguments, once one has begun with a brace. */
  #arguments: Member | undefined;
  /** The members that are neither the name nor that. */
  readonly #others: Member[] = [];
  #output: CallOutput = { arguments: "", text: "" };

  constructor(private readonly rules: ObjectRules) {}

  read(input: Input): CallOutput {
    this.#output = { arguments: "", text: "" };
    let canGoOn = true;
    while (canGoOn && !this.isDone) canGoOn = this.#member ? this.#readValue(input) : this.#readPunctuation(input);
    this.#releaseArguments();
    return this.#output;
  }

  cut(input: Input): CallOutput {
    const member = this.#member;
    if (member && member === this.#arguments) return { arguments: member.value.cut(input), text: "" };
    const isKeyBegun = this.rules.body.argumentsKeys.some((key) => `"${key}"`.startsWith(input.text.trim()));
    if (!member && isKeyBegun) input.take();
    const held = member ? [{ key: member.key, json: member.json + member.value.cut(input) }] : [];
    return { arguments: "", text: written([...this.#others, ...held].filter(({ json }) => json !== "")) };
  }

  #readPunctuation(input: Input): boolean {
    const match = PUNCTUATION.expect(input);
    if (match === "wait") return false;
    if (match?.meaning === "key") this.#beginMember(match.word);
    else if (match?.meaning !== "comma") this.#end(match !== undefined);
    return true;
  }

  #beginMember(key: string): void {
    const { body, names, isExact } = this.rules;
    this.#member = { key, json: "", value: new JsonTranscoder() };
    if (this.name !== undefined) return;
    const isFirst = this.#writtenName === undefined;
    if (isExact) this.isDone = key !== (isFirst ? body.nameKey : body.argumentsKeys[0]);
    else if (names && isFirst)
      this.isDone = key !== body.nameKey && !this.#holdsArguments(key) && !this.#isIgnored(key);
  }

  #readValue(input: Input): boolean {
    const member = this.#member!;
    if (member.key === this.rules.body.nameKey && this.#writtenName === undefined) return this.#readName(input);
    const piece = member.value.read(input);
    // Looking at the start of all that is held would copy it at every token.
    const opensObject = member.json === "" && piece.startsWith("{");
    member.json += piece;
    if (opensObject && this.#holdsArguments(member.key)) this.#arguments ??= member;
    if (this.#arguments) this.name ??= this.#writtenName;
    if (!member.value.isDone) return false;
    this.#member = undefined;
    if (member !== this.#arguments && !this.#isIgnored(member.key, member.json)) this.#others.push(member);
    this.isDone = this.rules.isExact && this.name === undefined;
    return true;
  }

  #readName(input: Input): boolean {
    const { names } = this.rules;
    const match = NAME.expect(input);
    if (match === "wait") return false;
    this.#member = undefined;
    this.isDone = !match || names?.has(match.word) === false;
    if (this.isDone) return true;
    this.#writtenName = match!.word;
    if (!names || this.#arguments) this.name = match!.word;
    return true;
  }

  #end(isClosed: boolean): void {
    this.isDone = true;
    const name = this.#writtenName;
    if (name === undefined) return;
    const others = this.#others.filter(
      ({ key, json }) => !this.#holdsArguments(key) || !/^(?:null|""|\[\s*\])$/.test(json),
    );
    const holder = this.#arguments ?? takeHolder(others, (key) => !this.rules.hasParameter(name, key));
    // Without markers, an object that only mentions a tool is no call.
    if (!this.rules.isExact && (holder || (isClosed && others.length === 0))) this.name = name;
    if (holder || others.some(({ key }) => this.#holdsArguments(key))) {
      this.#arguments = holder ?? { key: "", json: "{}" };
      this.#output.text = written(others);
    } else this.#arguments = { key: "", json: written(others) || "{}" };
  }

  #releaseArguments(): void {
    if (this.name === undefined || !this.#arguments) return;
    this.#output.arguments = this.#arguments.json;
    this.#arguments.json = "";
  }

  #holdsArguments(key: string): boolean {
    return this.rules.body.argumentsKeys.includes(key);
  }

  /** An object is kept whatever its key, and so is a member that is named like one of the tool's parameters. */
  #isIgnored(key: string, json = ""): boolean {
    const { body, hasParameter } = this.rules;
    if (json.startsWith("{") || (!this.#arguments && hasParameter(this.#writtenName ?? "", key))) return false;
    return ALWAYS_IGNORED.includes(key) || body.ignoredKeys?.includes(key) === true;
  }
}

/** Removes a lone member that holds the arguments under another key, or as JSON in a string, and gives it as an object. */
function takeHolder(members: Member[], mayHold: (key: string) => boolean): Member | undefined {
  const [only] = members;
  if (!only || members.length > 1 || !mayHold(only.key)) return undefined;
  const json = only.json.startsWith('"') ? transcode(JSON.parse(only.json)) : only.json;
  if (!json?.startsWith("{")) return undefined;
  members.pop();
  return { key: only.key, json };
}

function written(members: readonly Member[]): string {
  const texts = members.map(({ key, json }) => `${JSON.stringify(key)}: ${json || "null"}`);
  return texts.length > 0 ? `{${texts.join(", ")}}` : "";
}

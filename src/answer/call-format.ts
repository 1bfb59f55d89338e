import { anyOf } from "../common/any-of.js";
import { withKey } from "../request/tool-parameters.js";

/**
 * How a family of models marks calls, arguments and reasoning. The parser and the grammar both follow from it.
 * Each text is as the model writes it, with the placeholders that `markers.ts` lists.
 */
export interface CallFormat {
  /** For --tool-format and the model card. */
  name: string;
  /** Around all the calls of an answer. */
  section?: Enclosure;
  /** Before each call's body. It holds `{name}`, unless the body does. */
  open: string;
  close: string;
  /** Between two calls. */
  separator: string;
  body: Body;
  /** Other ways to begin a call, which are read but never written. */
  variants?: readonly string[];
  /** The text that commits a model to a call, if that is not the first marker of one. */
  trigger?: string;
  /** What is written for `{id}`, if not "0". */
  id?: string;
  /** Shows the format in the prompt of a template that lists tools but never writes a call. */
  hint?: string;
  /** A `<think>` block is read in every format. */
  reasoning?: Enclosure;
  /** Markers around plain text. The model always begins with the first, unless `isOptional`. */
  text?: { open: readonly string[]; close: readonly string[]; isOptional?: boolean };
}

export interface Enclosure {
  open: string;
  close: string;
}

export type Body = ObjectBody | { kind: "json" } | LiteralBody | TagsBody;

/** One JSON object that holds the name and the arguments. With the kind "json", it is the arguments alone. */
export interface ObjectBody {
  kind: "object";
  nameKey: string;
  /** Stator writes the first, and reads any of them. */
  argumentsKeys: readonly [string, ...string[]];
  /** Keys beside `id` and `type` that say nothing of the call. */
  ignoredKeys?: readonly string[];
  /** Members that are written before the name. */
  lead?: string;
}

/** Arguments with bare keys, such as `(city="Oslo")` or `{city:"Oslo"}`. */
export interface LiteralBody {
  kind: "literal";
  brackets: "()" | "{}";
  assign: "=" | ":";
  separator: string;
  /** Stands on both sides of a string that has no escapes. One of a single character is read but never written. */
  rawQuote?: string;
}

/** Each argument between markers, of which `open` holds `{key}`. Only the tool's schema tells a string from JSON. */
export interface TagsBody extends Enclosure {
  kind: "tags";
  separator?: string;
  /** In place of `open` for a string, in a format that tells them apart. */
  stringOpen?: string;
  /** Whether strings too are written as JSON. */
  quotesStrings?: boolean;
}

/** How each argument is written where they are not one JSON object. */
export interface MemberSyntax extends Enclosure {
  separator: string;
  /** Around a string that is written as it is. Without it, strings are JSON. */
  text?: Enclosure;
}

export const THINK: Enclosure = { open: "<think>", close: "</think>" };

/** Text that looks like one special token. */
export const TAG = /<[^<>\s][^<>\n]*>|\[\/?[A-Z_]+\]/;
const LEADING_TAG = new RegExp(`^(?:${TAG.source})`);

/** What begins every call and nothing else. Undefined if there is no such marker, and only a tool's name tells a call. */
export function triggerOf({ trigger, section, open, text }: CallFormat): string | undefined {
  const lead = `${section?.open ?? ""}${open}`.split(/\{(?:name|id)\}/)[0]!.trim();
  const marker = LEADING_TAG.exec(lead)?.[0] ?? lead;
  const isAmbiguous = /^[\s[{"]*$/.test(lead) || text?.open.some((other) => other.includes(marker));
  return trigger ?? (isAmbiguous ? undefined : marker);
}

/** The text of a call before and after its arguments, without the section's. */
export function frameOf({ open, close, body, id = "0" }: CallFormat, toolName: string): { begin: string; end: string } {
  const [begin, end] = [open, close].map((text) => text.replaceAll("{id}", id).replaceAll("{name}", toolName)) as [
    string,
    string,
  ];
  if (body.kind === "literal") return { begin: begin + body.brackets[0], end: body.brackets[1] + end };
  if (body.kind !== "object") return { begin, end };
  const head = `{${body.lead ?? ""}"${body.nameKey}": ${JSON.stringify(toolName)}, "${body.argumentsKeys[0]}": `;
  return { begin: begin + head, end: `}${end}` };
}

/** Undefined if the arguments are one JSON object. */
export function memberSyntaxOf(body: Body): MemberSyntax | undefined {
  if (body.kind === "tags") {
    const { open, close, separator = "", stringOpen = open, quotesStrings } = body;
    return { open, close, separator, text: quotesStrings ? undefined : { open: stringOpen, close } };
  }
  if (body.kind !== "literal") return undefined;
  const { assign, separator, rawQuote = "" } = body;
  const open = `{key}${assign}`;
  const text = rawQuote.length > 1 ? { open: open + rawQuote, close: rawQuote } : undefined;
  return { open, close: "", separator, text };
}

/** A call to write: its arguments as one JSON text, and each of them as JSON. */
export interface WrittenCall {
  name: string;
  json: string;
  members: readonly (readonly [key: string, json: string])[];
}

export function writeCalls(format: CallFormat, calls: readonly WrittenCall[]): string {
  const syntax = memberSyntaxOf(format.body);
  const written = calls.map(({ name, json, members }) => {
    const { begin, end } = frameOf(format, name);
    return begin + (syntax ? members.map((member) => writeMember(syntax, member)).join(syntax.separator) : json) + end;
  });
  return `${format.section?.open ?? ""}${written.join(format.separator)}${format.section?.close ?? ""}`;
}

function writeMember({ open, close, text }: MemberSyntax, [key, json]: readonly [string, string]): string {
  if (text && json.startsWith('"')) return withKey(text.open, key) + JSON.parse(json) + text.close;
  return withKey(open, key) + json + close;
}

/** Every text of a format in which a special token may stand. */
export function markerTextsOf({ section, open, close, separator, variants = [], ...format }: CallFormat): string[] {
  const members = memberSyntaxOf(format.body);
  const enclosures = [section, format.reasoning, format.text, members, members?.text];
  return [
    open,
    close,
    separator,
    ...variants,
    ...enclosures.flatMap((pair) => (pair ? [pair.open, pair.close].flat() : [])),
  ];
}

/** For a grammar, in which an end token can only come last. `isLast` if no call can then follow another. */
export function beforeEndTokens(format: CallFormat, endTokens: readonly string[]): CallFormat & { isLast: boolean } {
  const ending = new RegExp(`(?:${anyOf(endTokens.filter(Boolean))})[^]*`);
  const close = format.close.replace(ending, "");
  const isLast = close !== format.close || ending.test(format.separator);
  const sectionClose = close === format.close ? (format.section?.close.replace(ending, "") ?? "") : "";
  return { ...format, close, section: { open: format.section?.open ?? "", close: sectionClose }, isLast };
}

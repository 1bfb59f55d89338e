// Works a format out from what a chat template writes for sample turns. The results are guesses: `readsSamples` checks one.
import { holdsJsonObject } from "../common/json.js";
import { type Body, type CallFormat, type Enclosure, TAG } from "./call-format.js";

/** The arguments of the first sample call and of the second. The keys are in order, since some templates sort them. */
export const SAMPLE_ARGUMENTS = { alpha: "value0", beta: 4217, gamma: "value1" };
export const SAMPLE_NAMES = ["probe", "sonde"] as const;
/** Mistral's templates take only ids of nine characters. */
export const SAMPLE_IDS = ["call00000", "call00001"] as const;
export const SAMPLE_TEXT = "value2";
export const SAMPLE_REASONING = "value3";

/** Each marker becomes a regular expression, which must stay small whatever a template writes. */
const MAX_TURN_LENGTH = 2048;
const MAX_MARKER_LENGTH = 256;

const WORDS = new RegExp(`${TAG.source}|\\{(?:id|name)\\}|\\w+|[^]`, "gu");
const TAGS = new RegExp(TAG, "g");
const MEMBERS = /alpha(.{0,128}?)value0(.{0,128}?)beta(.{0,128}?)4217(.{0,128}?)gamma.{0,128}?value1/s;
const IDS = new RegExp(`${SAMPLE_IDS.join("|")}|\\b[01]\\b`, "g");

/** Where a call's body lies in a turn, and what names the tool before it. */
interface Located {
  start: number;
  end: number;
  head: string;
  body: Body;
}

/** The formats that could have written the assistant's turn with one sample call, and that with two if there is one. */
export function deriveFormats(one: string, two: string | undefined): CallFormat[] {
  const turn = two ?? one;
  const first = turn.length <= MAX_TURN_LENGTH && locate(turn, SAMPLE_NAMES[0]);
  if (!first) return [];
  const rest = turn.slice(first.end);
  const second = two === undefined ? undefined : locate(rest, SAMPLE_NAMES[1]);
  const before = generalised(turn.slice(0, first.start)).trimStart();
  const after = generalised(rest.slice(second?.end ?? 0)).trimEnd();
  const between = second && generalised(rest.slice(0, second.start));
  const open = between === undefined ? before : commonEnd(before, between);
  const gap = between?.slice(0, between.length - open.length);
  const close = gap === undefined ? after : commonStart(after, gap);
  const section = { open: before.slice(0, before.length - open.length), close: after.slice(close.length) };
  const format: CallFormat = {
    name: "derived",
    open: open + generalised(first.head),
    close,
    separator: gap?.slice(close.length) ?? "",
    body: first.body,
    ...(section.open || section.close ? { section } : {}),
  };
  const { body } = format;
  if (body.kind !== "literal" || body.rawQuote) return [format];
  return [format, ...["'", '"'].map((rawQuote) => ({ ...format, body: { ...body, rawQuote } }))];
}

function generalised(text: string): string {
  return text.replace(new RegExp(SAMPLE_NAMES.join("|"), "g"), "{name}").replace(IDS, "{id}");
}

function locate(turn: string, name: string): Located | undefined {
  const members = MEMBERS.exec(turn);
  const start = turn.indexOf(name);
  if (!members || start < 0) return undefined;
  const [whole, toText, afterString, toNumber, afterNumber] = members as unknown as [
    string,
    string,
    string,
    string,
    string,
  ];
  const [from, to] = [members.index, members.index + whole.length];
  const [lead, tail] = [turn.slice(0, from), turn.slice(to)];
  const bracket = /([{(])\s*["']?$/.exec(lead);
  const assignment = /^["']?\s*([:=])\s*$/.exec(toNumber);
  if (bracket && assignment) {
    const end = to + tail.search(/[})]/) + 1;
    const object = locateObject(turn, bracket.index, end, name);
    if (object) return object;
    const quote = toText.slice(toNumber.length);
    const body: Body = /^["']/.test(toNumber)
      ? { kind: "json" }
      : {
          kind: "literal",
          brackets: bracket[1] === "(" ? "()" : "{}",
          assign: assignment[1] as ":" | "=",
          separator: afterNumber,
          ...(quote.length > 1 ? { rawQuote: quote } : {}),
        };
    return { start, end, head: turn.slice(start, bracket.index), body };
  }

  const quotesStrings = toText === `${toNumber}"`;
  const toKey = lead.slice(start + name.length);
  const shared = commonEnd(toKey, afterNumber);
  const opening = shared.slice(Math.max(shared.search(/<[^/]|\[[^/]/), 0)).trimStart();
  const gap = afterNumber.slice(0, afterNumber.length - opening.length);
  const close = commonStart(gap, tail.slice(quotesStrings ? 1 : 0));
  if (close.trim() === "" || (!quotesStrings && afterString !== afterNumber)) return undefined;
  const body: Body = {
    kind: "tags",
    open: `${opening}{key}${toNumber}`,
    close,
    separator: gap.slice(close.length),
    quotesStrings,
  };
  if (!quotesStrings && toText !== toNumber) body.stringOpen = `${opening}{key}${toText}`;
  const head = turn.slice(start, from - opening.length);
  return { start, end: to + close.length + (quotesStrings ? 1 : 0), head, body };
}

/** The JSON object that has both the name and the arguments, which lie from `from` to `to`, if there is one. */
function locateObject(turn: string, from: number, to: number, name: string): Located | undefined {
  const [start, end] = [turn.lastIndexOf("{", from - 1), turn.indexOf("}", to) + 1];
  const json = turn.slice(start, end);
  if (start < 0 || !holdsJsonObject(json)) return undefined;
  const entries = Object.entries(JSON.parse(json) as object);
  const nameKey = entries.find(([, value]) => value === name)?.[0];
  const argumentsKey = entries.find(([, value]) => typeof value === "object")?.[0];
  if (nameKey === undefined || argumentsKey === undefined) return undefined;
  const ignoredKeys = entries.map(([key]) => key).filter((key) => key !== nameKey && key !== argumentsKey);
  return { start, end, head: "", body: { kind: "object", nameKey, argumentsKeys: [argumentsKey], ignoredKeys } };
}

/** The assistant's turns that show how a template marks reasoning and text. Each is whole, from the user's last word. */
export interface ThoughtSamples {
  /** The prompt for a new answer. */
  prompt: string;
  plain: string;
  /** With text before a call. */
  preamble: string;
  /** With reasoning, before text or else before a call. */
  thought: string | undefined;
}

export function deriveMarkers({
  prompt,
  plain,
  preamble,
  thought,
}: ThoughtSamples): Pick<CallFormat, "reasoning" | "text"> {
  const headOf = (turn: string, sample: string): string =>
    turn.slice(commonStart(turn, prompt).length, Math.max(turn.indexOf(sample), 0)).trim();
  const plainHead = headOf(plain, SAMPLE_TEXT);
  let reasoning: Enclosure | undefined;
  if (thought !== undefined) {
    const [before, after] = thought.split(SAMPLE_REASONING) as [string, string];
    const open = headOf(thought, SAMPLE_REASONING) || before.slice([...before.matchAll(TAGS)].at(-1)?.index).trim();
    const [toText, ...text] = after.split(SAMPLE_TEXT) as [string, ...string[]];
    const own = toText.trim().endsWith(plainHead)
      ? toText.trim().slice(0, toText.trim().length - plainHead.length)
      : toText;
    const close = (text.length > 0 && own.trim()) || TAG.exec(after)?.[0];
    // A template that puts reasoning where it puts text has no marker for it.
    const alsoOpensText = plain.split(SAMPLE_TEXT)[0]!.trimEnd().endsWith(open);
    if (close && !alsoOpensText && isShort(open) && isShort(close)) reasoning = { open, close };
  }
  const heads = [plainHead, headOf(preamble, SAMPLE_TEXT)];
  const opens = heads.map((head) => (reasoning ? head.split(reasoning.close).at(-1)!.trim() : head));
  const close = TAG.exec(plain.split(SAMPLE_TEXT)[1] ?? "")?.[0];
  // What the prompt has too is the turn's header, in a template that adds something to the last message alone.
  const isMarker = (open: string): boolean =>
    isShort(open) && TAG.test(open) && !open.includes("think") && !prompt.includes(open);
  // Where reasoning and text are messages of their own, the same marker parts either from the next.
  const text =
    close && isShort(close) && isMarker(opens[0]!)
      ? { open: [...new Set(opens.filter(isMarker))], close: [reasoning?.close ?? close, close] }
      : undefined;
  return { reasoning, text };
}

function isShort(marker: string): boolean {
  return marker.length <= MAX_MARKER_LENGTH;
}

/** It never ends inside a word or a tag. */
export function commonStart(a: string, b: string): string {
  return commonWords(wordsOf(a), wordsOf(b)).join("");
}

function commonEnd(a: string, b: string): string {
  return commonWords(wordsOf(a).reverse(), wordsOf(b).reverse()).reverse().join("");
}

function wordsOf(text: string): string[] {
  return text.match(WORDS) ?? [];
}

function commonWords(a: string[], b: string[]): string[] {
  const differing = a.findIndex((word, index) => word !== b[index]);
  return differing < 0 ? a : a.slice(0, differing);
}

import { type Keywords, numberOf, repr, str, Tuple, type Value } from "./jinja-values.js";

/** Python's white space, which is not quite JavaScript's. */
export const SPACE = String.raw`[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]`;
const IS_SPACE = new RegExp(SPACE);
const WORDS = new RegExp(SPACE.replace("[", "[^").concat("+"), "g");
const LINE_END = String.raw`\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029]`;

/** Removes white space, or else any of `characters`. */
export function strip(text: string, characters: Value, sides: "start" | "end" | "both" = "both"): string {
  const goes = (unit: string): boolean => (characters == null ? IS_SPACE.test(unit) : str(characters).includes(unit));
  let [start, end] = [0, text.length];
  while (sides !== "end" && start < end && goes(text[start]!)) start++;
  while (sides !== "start" && end > start && goes(text[end - 1]!)) end--;
  return text.slice(start, end);
}

/** A negative `limit` is none. */
export function split(text: string, separator: Value, limit: number, from: "start" | "end"): string[] {
  if (separator === "") throw new Error("empty separator");
  if (separator == null) {
    const matches = [...text.matchAll(WORDS)];
    const words = matches.map(([word]) => word);
    if (limit < 0 || limit >= words.length) return words;
    if (from === "start") return [...words.slice(0, limit), text.slice(matches[limit]!.index)];
    const last = matches.at(-limit - 1)!;
    return [text.slice(0, last.index + last[0].length), ...words.slice(words.length - limit)];
  }
  const glue = str(separator);
  const pieces = text.split(glue);
  if (limit < 0 || limit >= pieces.length) return pieces;
  if (from === "start") return [...pieces.slice(0, limit), pieces.slice(limit).join(glue)];
  return [pieces.slice(0, pieces.length - limit).join(glue), ...pieces.slice(pieces.length - limit)];
}

export function splitLines(text: string, keepsEnds = false): string[] {
  const pieces = text.split(new RegExp(`(${LINE_END})`));
  if (pieces.at(-1) === "") pieces.pop();
  return pieces.flatMap((line, at) => (at % 2 === 1 ? [] : line + (keepsEnds ? (pieces[at + 1] ?? "") : "")));
}

export function replace(text: string, old: string, replacement: string, count: Value): string {
  let left = count == null || numberOf(count) < 0 ? Infinity : numberOf(count);
  return text.replaceAll(old, (found) => (left-- > 0 ? replacement : found));
}

export function capitalize(text: string): string {
  return text.toLowerCase().replace(/^./u, (first) => first.toUpperCase());
}

const HTML_ESCAPES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", "'": "&#39;", '"': "&#34;" };

export function escapeHtml(text: string): string {
  return text.replace(/[&<>'"]/g, (character) => HTML_ESCAPES[character]!);
}

/** `template % values` */
export function formatPercent(template: string, values: Value): string {
  const queue = values instanceof Tuple ? [...values] : [values];
  const directive = /%(?:\((\w+)\))?(-?)(0?)(\d{0,3})(?:\.(\d\d?))?([sdirf%])/g;
  return template.replace(directive, (_, key, left, zero, width, precision, kind) => {
    if (kind === "%") return "%";
    const text = convert(key && values instanceof Map ? values.get(key) : queue.shift(), kind, precision);
    return left ? text.padEnd(Number(width)) : text.padStart(Number(width), zero || " ");
  });
}

/** `template.format(...)` */
export function formatBraces(template: string, args: readonly Value[], keywords: Keywords): string {
  let next = 0;
  const field = /\{\{|\}\}|\{(\w*)(?:!([rs]))?(?::(0?)(\d{0,3})(?:\.(\d\d?))?([sdf]?))?\}/g;
  return template.replace(field, (whole, name, conversion, zero, width, precision, kind) => {
    if (name === undefined) return whole[0]!;
    const value = /^\d*$/.test(name) ? args[name === "" ? next++ : Number(name)] : keywords.get(name);
    const text = convert(value, conversion ?? kind, precision);
    return typeof value === "string" ? text.padEnd(Number(width)) : text.padStart(Number(width), zero || " ");
  });
}

function convert(value: Value, kind: string | undefined, precision: string | undefined): string {
  if (kind === "f") return numberOf(value).toFixed(Number(precision ?? 6));
  if (kind === "d" || kind === "i") return String(Math.trunc(numberOf(value)));
  return (kind === "r" ? repr(value) : str(value)).slice(0, precision === undefined ? undefined : Number(precision));
}

// A checkpoint's `response_template`, as transformers 5 defines it. Its patterns come from the model's folder and could
// take any time, so none is ever run: each is translated into markers, and one that cannot be is passed over.
import { z } from "zod";
import type { Body, CallFormat } from "./call-format.js";

const MAX_PATTERN_LENGTH = 1024;
const MAX_VARIANTS = 32;

const literals = z.union([z.string().transform((text) => [text]), z.array(z.string())]).optional();
const Field = z.object({
  open: literals,
  open_pattern: z.string().optional(),
  close: literals,
  close_pattern: z.string().optional(),
  content: z.string().default("text"),
  content_args: z
    .object({
      unquoted_keys: z.boolean().optional(),
      string_delims: z.array(z.tuple([z.string(), z.string()])).optional(),
      tag_pattern: z.string().optional(),
    })
    .default({}),
  transform: z
    .object({ function: z.union([z.string(), z.object({ name: z.string(), arguments: z.string() })]) })
    .optional()
    .catch(undefined),
  transform_each: z.boolean().optional(),
});
type Field = z.infer<typeof Field>;
const Template = z.object({ version: z.literal(1).optional(), fields: z.record(z.string(), Field) });

/** What a response template says of a format. */
export interface Declared {
  calls?: CallFormat | undefined;
  reasoning?: CallFormat["reasoning"];
  text?: CallFormat["text"];
}

export function readResponseTemplate(template: unknown): Declared {
  const fields = Template.safeParse(template).data?.fields ?? {};
  const thought = fields.reasoning_content ?? fields.thinking ?? fields.reasoning;
  const [[open], [close]] = [markersOf(thought, "open"), markersOf(thought, "close")];
  const text = { open: markersOf(fields.content, "open"), close: markersOf(fields.content, "close") };
  return {
    calls: fields.tool_calls && callFormatOf(fields.tool_calls),
    reasoning: open && close ? { open: open.trim(), close: close.trim() } : undefined,
    text: text.open.length > 0 ? text : undefined,
  };
}

function callFormatOf(field: Field): CallFormat | undefined {
  const [[open, ...variants], [close = ""]] = [markersOf(field, "open"), markersOf(field, "close")];
  const body = open === undefined ? undefined : bodyOf(field, open.includes("{name}"));
  if (open === undefined || !body) return undefined;
  const format = { name: "declared", body, open, close, separator: "" };
  const isPython = field.content === "python-call-list";
  if (!isPython && !field.transform_each) return { ...format, variants };
  const section = { open: `${open}[`, close: `]${close}` };
  return { ...format, section, open: isPython ? "{name}" : "", close: "", separator: ", " };
}

function bodyOf({ content, content_args: options, transform }: Field, isNamed: boolean): Body | undefined {
  if (content === "python-call-list") return { kind: "literal", brackets: "()", assign: "=", separator: ", " };
  if (content === "xml-inline" && isNamed) {
    const [open, close] = translate(options.tag_pattern ?? "")[0]?.split("{value}") ?? [];
    return open?.includes("{key}") && close?.trim() ? { kind: "tags", open, close } : undefined;
  }
  if (content !== "json") return undefined;
  if (isNamed && !options.unquoted_keys) return { kind: "json" };
  if (isNamed)
    return { kind: "literal", brackets: "{}", assign: ":", separator: ",", rawQuote: options.string_delims?.[0]?.[0] };
  const keys = typeof transform?.function === "object" ? transform.function : { name: "name", arguments: "arguments" };
  const keyOf = (placeholder: string): string => placeholder.replace(/^\{(?:content\.)?|\}$/g, "");
  return { kind: "object", nameKey: keyOf(keys.name), argumentsKeys: [keyOf(keys.arguments)] };
}

function markersOf(field: Field | undefined, side: "open" | "close"): string[] {
  const markers = field?.[side] ?? translate(field?.[`${side}_pattern`] ?? "").map((marker) => marker.trimStart());
  // A parser would never move past a marker that can match no text.
  const takesText = (marker: string): boolean => marker.replace(/\{(?:id|end)\}/g, "").trim() !== "";
  return markers.filter((marker) => takesText(marker) && marker.length <= MAX_PATTERN_LENGTH).slice(0, MAX_VARIANTS);
}

const NAMED_GROUP = /\(\?P?<(\w+)>(?:\\.|\[(?:\\.|[^\]\\])*\]|[^()[\\])*\)/y;
const SPACE = /\\s[*+]\??|\\n[*+?]?/y;
const WORD = /(?:\\[wdS]|\[(?:\\.|[^\]\\])*\]|\.)[*+]\??/y;
const CHARACTER = /\\(\W)|([^\\()[|*+?{.^$])/y;

/** The markers that a Python pattern stands for, or none if it does more than markers can. */
function translate(source: string): string[] {
  let at = 0;
  let isTranslatable = source.length <= MAX_PATTERN_LENGTH;
  const take = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = at;
    const match = pattern.exec(source);
    if (match) at = pattern.lastIndex;
    return match;
  };

  function atom(): string[] {
    const group = take(NAMED_GROUP)?.[1];
    if (group) return [["name", "key", "value"].includes(group) ? `{${group}}` : "{id}"];
    if (take(SPACE)) return ["\n"];
    if (take(WORD)) return ["{id}"];
    if (take(/\^/y)) return [""];
    if (take(/\((?:\?:|(?!\?))/y)) {
      const inner = choice();
      isTranslatable &&= take(/\)/y) !== null;
      return inner;
    }
    const character = take(CHARACTER);
    isTranslatable &&= character !== null;
    return [character?.[1] ?? character?.[2] ?? ""];
  }

  function choice(): string[] {
    const all: string[] = [];
    do {
      let texts = [""];
      while (isTranslatable && at < source.length && !"|)".includes(source[at]!)) {
        const parts = [...atom(), ...(take(/\?/y) ? [""] : [])];
        texts = texts.flatMap((text) => parts.map((part) => text + part));
        isTranslatable &&= all.length + texts.length <= MAX_VARIANTS;
      }
      all.push(...texts);
    } while (isTranslatable && take(/\|/y));
    return all;
  }

  const markers = choice();
  return isTranslatable && at === source.length ? markers : [];
}

import { type CallFormat, type ObjectBody, THINK, triggerOf } from "./call-format.js";
import { closersIn, type Marker, MarkerSet } from "./markers.js";
import { TagsSyntax } from "./tags-call-reader.js";

/** The call that a model writes when it forgets its markers, and that a constraint allows beside a JSON answer. */
export const PLAIN_CALL: ObjectBody = { kind: "object", nameKey: "name", argumentsKeys: ["arguments", "parameters"] };

/**
 * Which calls an answer may have: none, any that can be recognised, only those that a grammar's trigger would begin,
 * or just a bare object where the answer is one JSON value.
 */
export type CallScope = "none" | "any" | "triggered" | "value";

export type Meaning =
  | { kind: "call"; body: CallFormat["body"]; isBare: boolean }
  | { kind: "reasoning"; closes: MarkerSet<"close" | "call">; closesOnly: MarkerSet<"close" | "call"> }
  | { kind: "text-open" | "text-close" | "closer" };

/** A format's markers, by where in an answer they count. */
export class AnswerSyntax {
  /** At the start of the answer, and after a block of reasoning or of marked text. */
  readonly atStart: MarkerSet<Meaning>;
  readonly inText: MarkerSet<Meaning>;
  readonly inMarkedText: MarkerSet<Meaning>;
  readonly afterCall: MarkerSet<Meaning>;
  /** For a block that the prompt has opened. */
  readonly reasoning: Extract<Meaning, { kind: "reasoning" }>;
  readonly reopening: MarkerSet<Meaning>;
  readonly closers: readonly string[];
  readonly tags: TagsSyntax | undefined;

  static readonly #known = new WeakMap<CallFormat, Partial<Record<CallScope, AnswerSyntax>>>();

  static of(format: CallFormat, scope: CallScope): AnswerSyntax {
    const byScope = AnswerSyntax.#known.get(format) ?? {};
    AnswerSyntax.#known.set(format, byScope);
    byScope[scope] ??= new AnswerSyntax(format, scope);
    return byScope[scope];
  }

  private constructor(format: CallFormat, scope: CallScope) {
    const { body, section, text } = format;
    this.tags = body.kind === "tags" ? new TagsSyntax(body, format) : undefined;
    const { first, later, inText } = callMarkers(format, scope, this.tags);
    const marked = inText.filter(({ startsLine }) => !startsLine);
    const blocks = (format.reasoning ? [format.reasoning, THINK] : [THINK]).map(({ open, close }) => {
      const end: Marker<"close" | "call"> = { meaning: "close", pattern: close };
      const closes = new MarkerSet([end, ...marked.map((marker) => ({ ...marker, meaning: "call" as const }))]);
      return { pattern: open, meaning: { kind: "reasoning" as const, closes, closesOnly: new MarkerSet([end]) } };
    });
    const textOpens = markersOf("text-open", text?.open);
    // Small models miscount their braces, and put calls in a list where the format has none.
    const strays = body.kind === "object" ? ["}", "]"] : body.kind === "json" ? ["}"] : [];
    this.closers = [...closersIn(`${format.close} ${section?.close ?? ""} ${format.separator}`), ...strays, ";", ","];
    this.reasoning = blocks[0]!.meaning;
    this.reopening = new MarkerSet<Meaning>(blocks.slice(0, 1));
    this.atStart = new MarkerSet<Meaning>([...blocks, ...first, ...textOpens]);
    this.inText = new MarkerSet(inText);
    this.inMarkedText = new MarkerSet([...markersOf("text-close", text?.close), ...inText]);
    this.afterCall = new MarkerSet([...later, ...textOpens, ...markersOf("closer", this.closers)]);
  }
}

function markersOf(kind: "text-open" | "text-close" | "closer", patterns: readonly string[] = []): Marker<Meaning>[] {
  return patterns.map((pattern) => ({ meaning: { kind }, pattern }));
}

export function objectBodyOf({ body }: CallFormat): ObjectBody {
  return body.kind === "object" ? body : PLAIN_CALL;
}

function callMarkers(
  format: CallFormat,
  scope: CallScope,
  tags: TagsSyntax | undefined,
): Record<"first" | "later" | "inText", Marker<Meaning>[]> {
  const { body, section, open, separator, variants = [] } = format;
  const bareObject: Marker<Meaning> = {
    meaning: { kind: "call", body: objectBodyOf(format), isBare: true },
    pattern: "{",
  };
  if (scope === "none") return { first: [], later: [], inText: [] };
  if (scope === "value") return { first: [bareObject], later: [], inText: [] };

  const trigger = triggerOf(format);
  const meaning: Meaning = { kind: "call", body, isBare: trigger === undefined };
  const opening = (pattern: string): Marker<Meaning>[] => {
    if (body.kind === "object") return [{ meaning, pattern: `${pattern} {` }];
    const aheads = tags?.firsts ?? [body.kind === "literal" ? body.brackets[0]! : "{"];
    return aheads.map((ahead) => ({ meaning, pattern: pattern.trimEnd(), ahead }));
  };
  const own = opening(`${section?.open ?? ""} ${open}`);
  const others = variants.filter((variant) => scope === "any" || variant.includes(trigger ?? "")).flatMap(opening);
  const inList = body.kind === "object" ? opening(",") : [];
  return {
    first: [...own, ...others, ...(scope === "any" ? [bareObject] : [])],
    later: [...own, ...others, ...(section || separator.trim() ? opening(`${separator} ${open}`) : []), ...inList],
    // After text, a call without a marker counts only in the first column, so that other JSON is not taken for one.
    inText: [...own.map((marker) => ({ ...marker, startsLine: trigger === undefined })), ...others],
  };
}

import { isAlias, isMap, isScalar, isSeq, LineCounter, type ParsedNode, parseDocument, type YAMLMap } from "yaml";
import { Code, StatorError } from "../stator-error.js";
import { expandVariables, maskReferences, unmaskReferences } from "../variables.js";

/**
 * YAML with the FILE:LINE of each part. A scalar stays text until its option says what it is, so that a name such as
 * 1.10 is not read as a number. Its `text` is as written, which errors may show, and `expand` fills in its variables.
 */
export type Tree = { at: string } & (
  | { kind: "nothing" }
  | { kind: "text"; text: string; expand(): string }
  | { kind: "list"; items: Tree[] }
  | { kind: "mapping"; entries: Entry[] }
);

export interface Entry {
  key: string;
  at: string;
  value: Tree;
  /** Whether it came by `<<`, and so yields to an earlier entry. These come last. */
  merged?: boolean;
}

const MAX_DEPTH = 16;
/** An alias shares its anchor's tree, so only `<<` makes the tree larger than the text. */
const MAX_MERGED_ENTRIES = 10_000;

const STAR_ADVICE = "a name that starts with * needs quotes in YAML";

const ADVICE: Record<string, string> = {
  TAB_AS_INDENT: "YAML is indented with spaces, and this line has a tab",
  MULTIPLE_DOCS: "a second YAML document starts here, and the file may hold only one",
};

/** YAML reads these as part of a key or a value, and then blames something else, or nothing. */
const PASTING_FAULTS: [RegExp, string][] = [
  [/^ *(?:[\w-]+: *)?\u00a0/m, "this line has a no-break space where YAML needs a plain one"],
  [/^```/m, "this line is a Markdown fence; remove it"],
];

export function faultAt(at: string, message: string): StatorError {
  return new StatorError(Code.InvalidArgument, `${at}: ${message}`);
}

/** If it `hasSecrets`, no error shows any of the text. */
export function parseYaml(given: string, file: string, environment: NodeJS.ProcessEnv, hasSecrets = false): Tree {
  const text = given.replace(/\r\n?/g, "\n");
  const lineCounter = new LineCounter();
  const locate = (offset: number): string => `${file}:${lineCounter.linePos(offset).line}`;
  // Duplicate keys are found later, where their spellings are known.
  const options = { lineCounter, uniqueKeys: false, prettyErrors: false };
  const { contents, errors } = parseDocument(maskReferences(text), options);
  for (const [pattern, advice] of PASTING_FAULTS) {
    const found = pattern.exec(text);
    if (found) throw faultAt(locate(found.index), advice);
  }
  const error = errors.find(({ code }) => code in ADVICE) ?? errors[0];
  const line = error && text.split("\n")[lineCounter.linePos(error.pos[0]).line - 1];
  if (error && line && /^[ -]*\*/.test(line)) throw faultAt(locate(error.pos[0]), STAR_ADVICE);
  if (error) {
    // The parser's message may quote the text, and its code never does.
    const reason = hasSecrets ? error.code.toLowerCase().replaceAll("_", " ") : unmaskReferences(error.message);
    throw faultAt(locate(error.pos[0]), ADVICE[error.code] ?? `this is not valid YAML: ${reason}`);
  }
  return new TreeBuilder(locate, environment, hasSecrets).build(contents, `${file}:1`, 0);
}

/** What an error shows as the value that it got. */
export function shown(tree: Tree): unknown {
  if (tree.kind === "text") return tree.text;
  // One level only, since aliases can make the whole exponentially large.
  const brief = (part: Tree): string => (part.kind === "text" ? part.text : "…");
  if (tree.kind === "list") return tree.items.map(brief);
  if (tree.kind === "mapping") return Object.fromEntries(tree.entries.map(({ key, value }) => [key, brief(value)]));
  return undefined;
}

/** The same with its variables filled in. It may hold a secret. */
export function expanded(tree: Tree): unknown {
  if (tree.kind === "text") return tree.expand();
  if (tree.kind === "list") return tree.items.map((item) => (item.kind === "text" ? item.expand() : "…"));
  return shown(tree);
}

class TreeBuilder {
  readonly #anchors = new Map<string, Tree>();
  #mergedEntries = 0;

  constructor(
    private readonly locate: (offset: number) => string,
    private readonly environment: NodeJS.ProcessEnv,
    private readonly hasSecrets: boolean,
  ) {}

  build(node: ParsedNode | null, parentAt: string, depth: number): Tree {
    if (!node) return { kind: "nothing", at: parentAt };
    const at = this.locate(node.range[0]);
    if (depth > MAX_DEPTH) throw faultAt(at, `this is nested more than ${MAX_DEPTH} deep`);
    if (isAlias(node)) {
      const target = this.#anchors.get(node.source);
      const alias = this.hasSecrets ? "this alias" : `*${node.source}`;
      if (!target) throw faultAt(at, `${alias} names no anchor that ends before it; ${STAR_ADVICE}`);
      return target;
    }
    let tree: Tree;
    if (isMap(node)) tree = { kind: "mapping", at, entries: this.#entries(node, at, depth + 1) };
    else if (isSeq(node)) tree = { kind: "list", at, items: node.items.map((item) => this.build(item, at, depth + 1)) };
    else tree = node.value === null ? { kind: "nothing", at } : this.#text(unmaskReferences(node.source), at);
    if (node.anchor) this.#anchors.set(node.anchor, tree);
    return tree;
  }

  #text(text: string, at: string): Tree {
    return { kind: "text", at, text, expand: () => expandVariables(text, this.environment, at) };
  }

  #entries({ items }: YAMLMap.Parsed, parentAt: string, depth: number): Entry[] {
    const entries = items.map(({ key, value }): Entry => {
      if (!isScalar(key)) throw faultAt(parentAt, "a key must be plain text");
      const at = this.locate(key.range[0]);
      return { key: unmaskReferences(key.source), at, value: this.build(value, at, depth) };
    });
    const merges = entries.filter(({ key }) => key === "<<");
    return [...entries.filter(({ key }) => key !== "<<"), ...merges.flatMap((merge) => this.#merge(merge))];
  }

  #merge({ at, value }: Entry): Entry[] {
    return (value.kind === "list" ? value.items : [value]).flatMap((source) => {
      if (source.kind !== "mapping") throw faultAt(at, "<< must name a mapping, or a list of them");
      this.#mergedEntries += source.entries.length + 1;
      if (this.#mergedEntries > MAX_MERGED_ENTRIES)
        throw faultAt(at, `aliases expand to over ${MAX_MERGED_ENTRIES} keys`);
      return source.entries.map((entry) => ({ ...entry, merged: true }));
    });
  }
}

// Constraints as XGrammar's structural tags, which vLLM takes. Only what its older versions take is used: they have no
// format for "optional", refuse an empty separator, and allow a row of tags only last in a sequence or inside a tag.
import { invalid } from "../../../common/stator-error.js";
import type { MemberSyntax, Tag, TaggedSchemas, TagList } from "../../../gen/stator/v1/generate_pb.js";
import { branchesOf, type Parameter, parametersOf, withKey } from "../../../request/tool-parameters.js";
import { parseSchema } from "../parse-schema.js";

type Schema = Record<string, unknown>;
type Format = { type: string } & Record<string, unknown>;
type TagFormat = Format & { begin: string };

/** Of an object that lists none. */
const MAX_UNLISTED_MEMBERS = 16;
/** Of the schemas in a list, each counted as often as parts of it are written out. */
const MAX_WRITTEN_LENGTH = 32 * 1024 * 1024;
const ANY_KEY = { type: "regex", pattern: "[A-Za-z_][A-Za-z0-9_.-]*" };

export function structuralTagOf({ trigger, tags, required, single }: TaggedSchemas): string {
  const choices = tags.map(({ begin, jsonSchema, end }, index) =>
    tag(begin, json(parseSchema(jsonSchema, `tagged.tags[${index}].json_schema`)), end),
  );
  return written(required ? row(choices, "\n", single) : inText(choices, trigger, single));
}

export function structuralTagOfList({ trigger, begin, tags, separator, end, single, members }: TagList): string {
  let length = 0;
  const choices = tags.map((choice, index) => {
    const schema = parseSchema(choice.jsonSchema, `tag_list.tags[${index}].json_schema`) as Schema;
    length += choice.jsonSchema.length * (members ? copiesOf(schema, members) : 1);
    if (length > MAX_WRITTEN_LENGTH) {
      throw invalid("tag_list.tags", `must come to at most ${MAX_WRITTEN_LENGTH} characters for vLLM`, length);
    }
    return tag(choice.begin, members ? membersOf(schema, choice, members) : json(schema), choice.end);
  });
  if (trigger !== "" && begin === "") {
    return written(
      inText(
        choices.map((choice) => ({ ...choice, end: choice.end + end })),
        trigger,
        single,
      ),
    );
  }
  // A row cannot end in its separator, and a model that ends each call with a line feed would never get out of it.
  const marker = /^<[^>]+>/.exec(choices[0]!.begin)?.[0];
  if (
    marker &&
    !single &&
    begin + end === "" &&
    separator === "\n" &&
    choices.every((one) => one.begin.startsWith(marker))
  ) {
    return written({ ...inText(choices, marker, false), at_least_one: true });
  }
  // An empty separator borrows the first character of the tags, which they share if they have a marker.
  const [lead = ""] = separator === "" && !single ? choices[0]!.begin : "";
  const shortened = choices.map((choice) => ({ ...choice, begin: choice.begin.slice(lead.length) }));
  const repeats = !single && separator + lead !== "" && choices.every((choice) => choice.begin.startsWith(lead));
  const list = (last: string): Format => {
    if (!repeats) return tag(begin, or(choices), last);
    const calls = row(shortened, separator + lead, false);
    return last === "" ? sequence([...text(begin + lead), calls]) : tag(begin + lead, calls, last);
  };
  return written(trigger === "" ? list(end) : inText([list(end)], trigger, single));
}

/** Each member carries the definitions, and with a separator there is a row for each member that may come first. */
function copiesOf(schema: Schema, { separator }: MemberSyntax): number {
  const count = Math.max(parametersOf(schema).size, MAX_UNLISTED_MEMBERS);
  return (schema.$defs || schema.definitions ? count : 1) * (separator === "" ? 1 : count);
}

function membersOf(schema: Schema, { textMembers }: Tag, syntax: MemberSyntax): Format {
  const parameters = [...parametersOf(schema)];
  const { separator } = syntax;
  const member = ([key, parameter]: [string, Parameter], lead: string): TagFormat[] =>
    memberTags(key, parameter, schema, textMembers.includes(key), syntax).map((one) => ({
      ...one,
      begin: lead + one.begin,
    }));
  const rest = (from: number): Format[] =>
    parameters
      .slice(from)
      .map((entry) => or([...member(entry, separator), ...(entry[1].isRequired ? [] : [sequence([])])]));
  if (parameters.length === 0) return schema.additionalProperties ? anyMembers(schema, syntax) : sequence([]);
  if (separator === "") return sequence(rest(0));
  // The first member has no separator before it, and it may be any up to the first that is required.
  const required = parameters.findIndex(([, { isRequired }]) => isRequired);
  const firsts = parameters.slice(0, required < 0 ? undefined : required + 1);
  const rows = firsts.map((entry, index) => sequence([or(member(entry, "")), ...rest(index + 1)]));
  return or(required < 0 ? [...rows, sequence([])] : rows);
}

function memberTags(
  key: string,
  parameter: Parameter,
  root: Schema,
  isText: boolean,
  syntax: MemberSyntax,
): TagFormat[] {
  const asJson = (content: Format): TagFormat => tag(withKey(syntax.open, key), content, syntax.close);
  if (!isText) return [asJson(json(standalone(parameter.schema, root)))];
  const texts = textFormats(branchesOf(parameter.schema, root));
  const asText = texts.map((content) => tag(withKey(syntax.textOpen, key), content, syntax.textClose));
  return parameter.types.has("null") ? [...asText, asJson(sequence(text("null")))] : asText;
}

function textFormats(branches: readonly Schema[]): Format[] {
  const formats = branches.flatMap((branch): Format[] => {
    const { pattern, minLength, maxLength } = branch;
    const values = "const" in branch ? [branch.const] : branch.enum;
    if (Array.isArray(values))
      return values.flatMap((value) => (typeof value === "string" ? [sequence(text(value))] : []));
    if (typeof pattern === "string") return [{ type: "regex", pattern }];
    const isCounted = minLength !== undefined || maxLength !== undefined;
    return isCounted ? [{ type: "regex", pattern: `[^<]{${minLength ?? 0},${maxLength ?? ""}}` }] : [];
  });
  return formats.length > 0 ? formats : [{ type: "any_text" }];
}

function anyMembers(root: Schema, { open, close, separator, textOpen, textClose }: MemberSyntax): Format {
  const value = root.additionalProperties;
  const member = (opening: string, content: Format, closing: string): Format => {
    const [before, after] = opening.split("{key}") as [string, string];
    return sequence([...text(before), ANY_KEY, tag(after, content, closing)]);
  };
  const asText = value === true && textClose !== "" ? [member(textOpen, { type: "any_text" }, textClose)] : [];
  const one = or([member(open, json(standalone(value, root)), close), ...asText]);
  const more = or([sequence([...text(separator), one]), sequence([])]);
  return or([sequence([one, ...Array<Format>(MAX_UNLISTED_MEMBERS - 1).fill(more)]), sequence([])]);
}

/** A member's schema, with the definitions that it may refer to. */
function standalone(schema: unknown, { $defs, definitions }: Schema): unknown {
  return typeof schema === "object" && JSON.stringify(schema).includes('"$ref"')
    ? { ...schema, $defs, definitions }
    : schema;
}

function written(format: Format): string {
  return JSON.stringify({ type: "structural_tag", format });
}

function tag(begin: string, content: Format, end: string): TagFormat {
  return { type: "tag", begin, content, end };
}

function json(schema: unknown): Format {
  return { type: "json_schema", json_schema: schema };
}

/** XGrammar refuses an empty constant. */
function text(value: string): Format[] {
  return value === "" ? [] : [{ type: "const_string", value }];
}

function sequence(elements: Format[]): Format {
  return elements.length > 0 ? { type: "sequence", elements } : { type: "grammar", grammar: 'root ::= ""' };
}

function or(elements: Format[]): Format {
  return { type: "or", elements };
}

function row(tags: Format[], separator: string, single: boolean): Format {
  return { type: "tags_with_separator", tags, separator, at_least_one: true, stop_after_first: single };
}

function inText(tags: Format[], trigger: string, single: boolean): Format {
  return { type: "triggered_tags", tags, triggers: [trigger], stop_after_first: single };
}

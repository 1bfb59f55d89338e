import { invalid, quote, StatorError } from "../../common/stator-error.js";
import type { Constraint, Tag, TaggedSchemas, TagList } from "../../gen/stator/v1/generate_pb.js";
import { MemberRules } from "./member-rules.js";
import { literal, RuleSet, type Sequence } from "./rule-set.js";
import { Conjunction } from "./schema.js";
import { readSchema } from "./schema-reader.js";
import { SchemaRules } from "./schema-rules.js";
import { StringRules } from "./string-rules.js";

export type Form = Exclude<Constraint["form"], { case: undefined }>;

export interface GrammarSource {
  /** In XGrammar's dialect. It starts at `root`. */
  ebnf: string;
  /** For StringBudget. */
  budgets: number[];
}

/** Gives the rule for what a tag holds. */
type Content = (tag: Pick<Tag, "jsonSchema" | "textMembers">) => string;

/** Writes free text in which each `trigger` is followed by the rule `rest`. If `single`, nothing follows that. */
export type InText = (trigger: string, rest: string, single: boolean) => string;

export function toGrammar(form: Form): GrammarSource {
  const rules = new RuleSet();
  const strings = new StringRules(rules);
  const root = rootOf(form, rules, strings, tagDispatch);
  return { ebnf: `root ::= ${root}\n${rules.toEbnf()}\n`, budgets: strings.budgets };
}

/** Adds the constraint's rules, and gives the one that they start at, or what `inText` made. */
export function rootOf(form: Form, rules: RuleSet, strings: StringRules, inText: InText): string {
  const schemas = new SchemaRules(rules, strings);
  const syntax = form.case === "tagList" ? form.value.members : undefined;
  const members = syntax && new MemberRules(syntax, rules, strings, schemas);
  const content: Content = ({ jsonSchema, textMembers }) => {
    const schema = new Conjunction([readSchema(jsonSchema)]);
    const rule = members ? members.object(schema, new Set(textMembers)) : schemas.value(schema);
    if (rules.finishable().has(rule)) return rule;
    throw invalid("json_schema", "must allow some value that can be written", jsonSchema);
  };
  if (form.case === "jsonSchema") return content({ jsonSchema: form.value, textMembers: [] });
  if (form.case === "tagged") return taggedRoot(form.value, rules, content, inText);
  return listRoot(form.value, rules, content, inText);
}

function taggedRoot(tagged: TaggedSchemas, rules: RuleSet, content: Content, inText: InText): string {
  const { trigger, tags, required, single } = tagged;
  if (tags.length === 0) throw invalid("tagged.tags", "must not be empty", tags);
  if (!required && trigger === "") throw invalid("tagged.trigger", "must not be empty unless a tag is required", "");
  const rests = tags.map((tag, index) => {
    if (!tag.begin.startsWith(trigger)) {
      throw invalid(`tagged.tags[${index}].begin`, `must start with the trigger ${quote(trigger)}`, tag.begin);
    }
    return tagAfter(trigger, tag, content);
  });
  const rest = rules.oneOf(...rests);
  if (!required) return inText(trigger, rest, single);
  const tag = [literal(trigger), rest];
  const more: string = rules.define("more tags", () => [[], [literal("\n"), ...tag, more]]);
  return rules.oneOf(single ? tag : [...tag, more]);
}

function listRoot(
  { trigger, begin, tags, separator, end, single }: TagList,
  rules: RuleSet,
  content: Content,
  inText: InText,
): string {
  const tag = rules.oneOf(...tags.map((choice) => tagAfter(begin === "" ? trigger : "", choice, content)));
  const repeats = !single && (trigger === "" || begin !== "");
  const more: string = rules.define("more tags", () => [
    [literal(end)],
    ...(repeats ? [[literal(separator), tag, more]] : []),
    // A model that ends each call with a line feed must not be made to write another call.
    ...(trigger === "" && end === "" && separator === "\n" ? [[literal(separator)]] : []),
  ]);
  const list = rules.oneOf([literal(begin.slice(trigger.length)), tag, more]);
  return trigger === "" ? list : inText(trigger, list, single);
}

function tagAfter(trigger: string, tag: Tag, content: Content): Sequence {
  try {
    return [literal(tag.begin.slice(trigger.length)), content(tag), literal(tag.end)];
  } catch (error) {
    if (!(error instanceof StatorError)) throw error;
    throw new StatorError(error.code, `${error.message} (after ${quote(tag.begin)})`, { field: error.field });
  }
}

/** This is what XGrammar makes of a structural tag. Written out, it lets all the tags share their rules. */
function tagDispatch(trigger: string, rest: string, single: boolean): string {
  return `TagDispatch((${literal(trigger)}, ${rest}), stop_eos=true, stop_str=(), loop_after_dispatch=${!single})`;
}

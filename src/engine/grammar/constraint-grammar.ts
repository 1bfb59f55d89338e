import { invalid, quote, StatorError } from "../../common/stator-error.js";
import type { Constraint, TaggedSchemas } from "../../gen/stator/v1/generate_pb.js";
import { literal, RuleSet } from "./rule-set.js";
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

export function toGrammar(form: Form): GrammarSource {
  const rules = new RuleSet();
  const strings = new StringRules(rules);
  const schemas = new SchemaRules(rules, strings);
  const json = (schema: string): string => {
    const rule = schemas.value(new Conjunction([readSchema(schema)]));
    if (rules.finishable().has(rule)) return rule;
    throw invalid("json_schema", "must allow some value that can be written", schema);
  };
  const root = form.case === "jsonSchema" ? json(form.value) : taggedRoot(form.value, rules, json);
  return { ebnf: `root ::= ${root}\n${rules.toEbnf()}\n`, budgets: strings.budgets };
}

function taggedRoot(tagged: TaggedSchemas, rules: RuleSet, json: (schema: string) => string): string {
  const { trigger, tags, required, single } = tagged;
  if (tags.length === 0) throw invalid("tagged.tags", "must not be empty", tags);
  if (!required && trigger === "") throw invalid("tagged.trigger", "must not be empty unless a tag is required", "");
  const rests = tags.map(({ begin, jsonSchema, end }, index) => {
    if (!begin.startsWith(trigger)) {
      throw invalid(`tagged.tags[${index}].begin`, `must start with the trigger ${quote(trigger)}`, begin);
    }
    try {
      return [literal(begin.slice(trigger.length)), json(jsonSchema), literal(end)];
    } catch (error) {
      if (!(error instanceof StatorError)) throw error;
      throw new StatorError(error.code, `${error.message} (after ${quote(begin)})`, { field: error.field });
    }
  });
  const rest = rules.oneOf(...rests);
  // This is what XGrammar makes of a structural tag. Written out, it lets all the tags share their rules.
  if (!required) {
    return `TagDispatch((${literal(trigger)}, ${rest}), stop_eos=true, stop_str=(), loop_after_dispatch=${!single})`;
  }
  const tag = `${literal(trigger)} ${rest}`;
  return single ? tag : `${tag} (${literal("\n")} ${tag})*`;
}

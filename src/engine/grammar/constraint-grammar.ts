import type { Constraint } from "../../gen/stator/v1/generate_pb.js";

export type Form = Exclude<Constraint["form"], { case: undefined }>;

/** The constraint as one of XGrammar's structural tags. */
export function toStructuralTag(form: Form): string {
  const json = (schema: string): object => ({ type: "json_schema", json_schema: JSON.parse(schema) });
  if (form.case === "jsonSchema") return JSON.stringify({ type: "structural_tag", format: json(form.value) });
  const { trigger, required, single } = form.value;
  const tags = form.value.tags.map(({ begin, jsonSchema, end }) => ({
    type: "tag",
    begin,
    content: json(jsonSchema),
    end,
  }));
  const format = required
    ? { type: "tags_with_separator", tags, separator: "\n", at_least_one: true, stop_after_first: single }
    : { type: "triggered_tags", tags, triggers: [trigger], stop_after_first: single };
  return JSON.stringify({ type: "structural_tag", format });
}

import { create } from "@bufbuild/protobuf";
import { JsonSource } from "../../common/json.js";
import { parseWith } from "../../common/parse-with.js";
import { ConstraintSchema, type Start, ToolChoice } from "../../gen/stator/v1/generate_pb.js";
import type { JsonBody } from "../../http/json.js";
import type { ParsedRequest } from "../dialect.js";
import { renameField } from "../field-names.js";
import { jsonObject } from "../field-types.js";
import { ignoredHeaders } from "../parameters.js";
import { type Guide, guideOf } from "./guided-answers.js";
import { ignoredIn } from "./ignored-parameters.js";
import { type Translation, translate } from "./other-names.js";
import { hideReasoning, keepStopString, unquoteAnswers, withEdit } from "./output-edits.js";

type Parse = (translation: Translation, source: JsonSource) => ParsedRequest;

/** Has `parse` read a body in Stator's own names, and adds what the fields of other servers ask for. */
export function parseTranslated({ value, text }: JsonBody, parse: Parse): ParsedRequest {
  const translation = translate(parseWith(jsonObject, value, "the body"));
  const { body, names, ignored } = translation;
  const source = new JsonSource(text);
  let request: ParsedRequest;
  try {
    request = parse(translation, source);
  } catch (error) {
    throw renameField(error, names);
  }
  const { starts } = request;
  const guide = guideOf(translation, source);
  if (guide) applyGuide(guide, starts, translation);
  // Nothing but an end token may follow a complete value, so the form wins over Dynamo's field.
  if (names.ignore_eos && starts[0]!.ignoreEos && isConstrained(starts[0]!)) {
    for (const start of starts) start.ignoreEos = false;
    ignored.push(names.ignore_eos);
  }
  ignored.push(...ignoredIn(body));

  let { encoder } = request;
  if (body.include_reasoning === false) encoder = withEdit(encoder, hideReasoning);
  if (body.include_stop_str_in_output) encoder = withEdit(encoder, keepStopString);
  if (guide?.isBare) encoder = withEdit(encoder, unquoteAnswers());
  return {
    starts,
    encoder,
    headers: ignoredHeaders(ignored),
    fieldNames: (choice) => ({ ...request.fieldNames(choice), ...names }),
  };
}

function applyGuide({ field, schema }: Guide, starts: Start[], { names }: Translation): void {
  const constraint = create(ConstraintSchema, { form: { case: "jsonSchema", value: schema } });
  for (const start of starts) start.constraint = constraint;
  for (const name of ["json_schema", "constraint.json_schema", "constraint.*"]) names[name] = field;
}

function isConstrained({ constraint, input }: Start): boolean {
  return constraint !== undefined || (input.case === "chat" && input.value.toolChoice === ToolChoice.REQUIRED);
}

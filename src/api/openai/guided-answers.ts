import { z } from "zod";
import type { JsonSource } from "../../common/json.js";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid, StatorError } from "../../common/stator-error.js";
import { jsonObject } from "../field-types.js";
import { valueAt } from "../parameters.js";
import { ANY_OBJECT } from "./common-fields.js";
import type { Translation } from "./other-names.js";

/** The form that another server's field gives the answer. */
export interface Guide {
  field: string;
  schema: string;
  /** The schema is that of a string, and the client wants the text without its quotes. */
  isBare: boolean;
}

/** Checks a field's value, and gives the form that it asks for, if any. */
type Reader = (field: string, value: unknown, source: JsonSource) => Omit<Guide, "field"> | undefined;

const MAX_GUIDED_CHOICES = 10_000;
const schemaValue = z.union([jsonObject, z.string()], "must be a JSON Schema, as an object or as text");
const choiceList = listOf(z.string(), MAX_GUIDED_CHOICES).refine(({ length }) => length > 0, "must not be empty");

const json: Reader = (field, value, source) => {
  const given = parseWith(schemaValue, value, field);
  return { schema: typeof given === "string" ? given : source.at(...field.split(".")).text, isBare: false };
};
const anyObject: Reader = (field, value) =>
  parseWith(z.boolean(), value, field) ? { schema: ANY_OBJECT, isBare: false } : undefined;
const choice: Reader = (field, value) => bare({ enum: parseWith(choiceList, value, field) });
const regex: Reader = (field, value) => bare({ pattern: `^(?:${parseWith(z.string(), value, field)})$` });
const bare = (rule: object) => ({ schema: JSON.stringify({ type: "string", ...rule }), isBare: true });

const READERS: Record<string, Reader> = {
  json_schema: json,
  guided_json: json,
  guided_choice: choice,
  guided_regex: regex,
  "structured_outputs.json": json,
  "structured_outputs.json_object": anyObject,
  "structured_outputs.choice": choice,
  "structured_outputs.regex": regex,
};
/** One of these that is malformed, or stands beside another form or `ignore_eos`, is listed as ignored. */
const LENIENT_READERS: Record<string, Reader> = {
  "response_format.schema": json,
  "nvext.guided_json": json,
  "nvext.guided_choice": choice,
  "nvext.guided_regex": regex,
};
const ALL_READERS = Object.entries({ ...READERS, ...LENIENT_READERS });

export function guideOf({ body, names, ignored }: Translation, source: JsonSource): Guide | undefined {
  const hasFormat = valueAt(body, "response_format.json_schema") != null;
  let guide: Guide | undefined;
  for (const [field, read] of ALL_READERS) {
    const value = valueAt(body, field);
    if (value == null) continue;
    try {
      const form = read(field, value, source);
      const rival = guide?.field ?? (hasFormat ? "response_format.json_schema" : undefined);
      if (form && rival) throw invalid(field, `must be absent beside ${rival}`, value);
      if (form && body.ignore_eos && !names.ignore_eos) {
        throw invalid("ignore_eos", `must be false beside ${field}`, true);
      }
      if (form) guide = { field, ...form };
    } catch (error) {
      if (!(error instanceof StatorError && field in LENIENT_READERS)) throw error;
      ignored.push(field);
    }
  }
  return guide;
}

import { isJsonObject } from "../../common/json.js";
import { invalid } from "../../common/stator-error.js";

/** A JSON Schema as an object, which is the only form that engines take. To them `null` would mean no constraint. */
export function parseSchema(json: string, field: string): object {
  let schema: unknown;
  try {
    schema = JSON.parse(json);
  } catch {
    throw invalid(field, "must be JSON", json);
  }
  if (schema === true) return {};
  if (!isJsonObject(schema)) throw invalid(field, "must be an object or true", schema);
  return schema;
}

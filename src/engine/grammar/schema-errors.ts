import { Code, StatorError } from "../../common/stator-error.js";

const field = "json_schema";

export function tooComplex(reason: string): StatorError {
  return new StatorError(Code.InvalidArgument, `${field} is too complex to compile: ${reason}`, { field });
}

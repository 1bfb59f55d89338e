import { holdsJsonObject, JsonReader, MAX_JSON_DEPTH, nestsDeeperThan } from "../common/json.js";

/** A number that prints as it does in Python, which tells 1.0 from 1 and has integers of any size. */
export class PythonNumber {
  readonly value: number;
  readonly isFloat: boolean;
  readonly text: string;

  constructor(literal: string) {
    this.value = Number(literal);
    this.isFloat = /[.eE]/.test(literal);
    this.text = this.isFloat ? floatText(this.value) : literal.replace(/^-0$/, "0");
  }
}

/** Objects are maps, since a plain object would put a key such as "2" before the others. */
export type PythonJson = null | boolean | string | PythonNumber | PythonJson[] | Map<string, PythonJson>;

/** Reads a JSON object as Python's `json.loads` does. Gives nothing for any other text, or one nested too deeply. */
export function parsePythonObject(json: string): Map<string, PythonJson> | undefined {
  if (nestsDeeperThan(json, MAX_JSON_DEPTH) || !holdsJsonObject(json)) return undefined;
  const toNumber = (literal: string): PythonNumber => new PythonNumber(literal);
  return new JsonReader(json).value(toNumber, (members) => members) as Map<string, PythonJson>;
}

function floatText(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  if (Object.is(value, -0)) return "-0.0";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) return value.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

import { SPACE, skip } from "../answer/markers.js";
import { nestsDeeperThan } from "../common/json.js";
import { MAX_JSON_DEPTH } from "../request/request-limits.js";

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
  if (nestsDeeperThan(json, MAX_JSON_DEPTH)) return undefined;
  try {
    JSON.parse(json);
  } catch {
    return undefined;
  }
  const value = readValid(json);
  return value instanceof Map ? value : undefined;
}

function readValid(json: string): PythonJson {
  let at = 0;
  const peek = (): string => {
    at = skip(json, at, `${SPACE},:`);
    return json[at]!;
  };
  const read = (): PythonJson => {
    const first = peek();
    const start = at++;
    if (first === '"') {
      while (json[at] !== '"') at += json[at] === "\\" ? 2 : 1;
      return JSON.parse(json.slice(start, ++at));
    }
    if (first === "[" || first === "{") {
      const items: PythonJson[] | Map<string, PythonJson> = first === "[" ? [] : new Map();
      while (!"]}".includes(peek())) {
        if (items instanceof Map) items.set(read() as string, read());
        else items.push(read());
      }
      at++;
      return items;
    }
    while (at < json.length && !`${SPACE},]}`.includes(json[at]!)) at++;
    const literal = json.slice(start, at);
    return "tfn".includes(first) ? JSON.parse(literal) : new PythonNumber(literal);
  };
  return read();
}

function floatText(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  if (Object.is(value, -0)) return "-0.0";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) return value.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

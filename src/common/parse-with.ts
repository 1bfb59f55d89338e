import type { z } from "zod";
import { invalid } from "./stator-error.js";

const TYPE_NAMES: Record<string, string> = {
  int: "an integer",
  array: "an array",
  object: "an object",
  boolean: "true or false",
};

/** Parses with zod, and words the first fault as every other bad input is worded. `name` stands for the whole value. */
export function parseWith<Schema extends z.ZodType>(schema: Schema, value: unknown, name: string): z.output<Schema> {
  const result = schema.safeParse(value, { reportInput: true });
  if (result.success) return result.data;
  const issue = result.error.issues[0]!;
  const path = issue.path.map((key) => (typeof key === "number" ? `[${key}]` : `.${String(key)}`)).join("");
  throw invalid(path.startsWith(".") ? path.slice(1) : name + path, ruleOf(issue), issue.input);
}

function ruleOf(issue: z.core.$ZodIssue): string {
  switch (issue.code) {
    case "invalid_type":
      return `must be ${TYPE_NAMES[issue.expected] ?? `a ${issue.expected}`}`;
    case "too_small":
      if (issue.origin === "string") return "must not be empty";
      return `must be ${issue.inclusive ? "at least" : "more than"} ${issue.minimum}`;
    case "too_big":
      return `must be at most ${issue.maximum}`;
    case "invalid_value":
      return `must be ${issue.values.length > 1 ? "one of " : ""}${issue.values.join(", ")}`;
    default:
      return issue.message;
  }
}

import { z } from "zod";
import { invalid, pathText } from "./stator-error.js";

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
  const path = typeof issue.path[0] === "string" ? issue.path : [name, ...issue.path];
  throw invalid(pathText(path), ruleOf(issue), inputOf(issue));
}

/**
 * An array that stops at its first fault. `z.array` reports every one, and millions of them exhaust the heap.
 * `isPlainlyGood` spares a very long array the cost of parsing each item.
 */
export function listOf<Item extends z.ZodType>(
  item: Item,
  most: number,
  isPlainlyGood?: (value: unknown) => value is z.output<Item>,
): z.ZodType<z.output<Item>[]> {
  return z.unknown().transform((input, { issues }) => {
    const fault = (message: string, value: unknown, path: PropertyKey[] = []): never => {
      issues.push({ code: "custom", message, input: value, path });
      return z.NEVER;
    };
    if (!Array.isArray(input)) return fault("must be an array", input);
    if (input.length > most) return fault(`must have at most ${most} items`, input.length);
    if (isPlainlyGood && input.every(isPlainlyGood)) return input;
    const items: z.output<Item>[] = [];
    for (const value of input) {
      const { success, data } = item.safeParse(value);
      if (!success) {
        const issue = item.safeParse(value, { reportInput: true }).error!.issues[0]!;
        return fault(ruleOf(issue), inputOf(issue), [items.length, ...issue.path]);
      }
      items.push(data);
    }
    return items;
  });
}

export function isUint32(value: unknown): value is number {
  return typeof value === "number" && value === value >>> 0;
}

/** A union that finds no match for `type` has that key in its path, and yet the whole object as its input. */
function inputOf(issue: z.core.$ZodIssue): unknown {
  const key = issue.code === "invalid_union" ? issue.discriminator : undefined;
  return key === undefined ? issue.input : (issue.input as Record<string, unknown> | undefined)?.[key];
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
    case "invalid_value": {
      // An empty string is how some clients leave a field out, and no choice to offer.
      const choices = issue.values.filter((value) => value !== "");
      return `must be ${choices.length > 1 ? "one of " : ""}${choices.join(", ") || "empty"}`;
    }
    default:
      return issue.message;
  }
}

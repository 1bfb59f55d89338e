import fc from "fast-check";
import { expect, test } from "vitest";
import { toGbnf } from "../../../src/engine/grammar/gbnf.js";
import { Random } from "../../chaos/random.js";
import { faultIn, record, SCHEMAS } from "../../support/schemas.js";
import { schemaForm, taggedForm } from "./walks.js";

/** The parts of GBNF that are used, with only the escapes that llama.cpp reads. */
const CHARACTER = String.raw`\\U[0-9a-f]{8}|\\u[0-9a-f]{4}|\\t|[^\\]`;
const SYMBOL = new RegExp(String.raw`"(?:${CHARACTER})*?"|\[(?:${CHARACTER})+?\]|\w+`, "g");
const codeOf = (one) => (one === "\\t" ? 9 : one.length > 1 ? Number.parseInt(one.slice(2), 16) : one.charCodeAt(0));

/** Gives each rule's alternatives, as lists of rule names and classes. */
function parse(gbnf: string) {
  const elementsOf = (symbol) => {
    const inner = symbol.slice(1, -1);
    if (symbol[0] === '"')
      return (inner.match(new RegExp(CHARACTER, "g")) ?? []).map((one) => ({ ranges: [[codeOf(one), codeOf(one)]] }));
    if (symbol[0] !== "[") return [symbol];
    const members = inner.replace(/^\^/, "").matchAll(new RegExp(`(${CHARACTER})(?:-(${CHARACTER}))?`, "g"));
    const ranges = Array.from(members, ([, first, last = first]) => [codeOf(first), codeOf(last)]);
    return [{ ranges, isNegated: inner[0] === "^" }];
  };
  const rules = new Map();
  for (const line of gbnf.trim().split("\n")) {
    const [, name, body] = /^(\w+) ::= (.*)$/.exec(line);
    const alternatives = [[]];
    for (const [symbol] of body.matchAll(new RegExp(`${SYMBOL.source}|\\S`, "g"))) {
      if (symbol === "|") alternatives.push([]);
      else alternatives.at(-1).push(...elementsOf(symbol));
    }
    rules.set(name, alternatives);
  }
  return rules;
}

function walk(rules, random: Random) {
  let text = "";
  for (const stack = ["answer"]; stack.length > 0; ) {
    const top = stack.pop();
    if (typeof top === "string") stack.push(...random.pick(rules.get(top)).toReversed());
    else text += String.fromCodePoint(random.pick(random.pick(top.ranges)));
  }
  return text;
}

function accepts(rules, text: string) {
  const expand = (stack) =>
    typeof stack[0] === "string" ? rules.get(stack[0]).flatMap((one) => expand([...one, ...stack.slice(1)])) : [stack];
  let stacks = expand(["answer"]);
  for (const character of text) {
    const code = character.codePointAt(0);
    const takes = ([top]) => top && top.ranges.some(([low, high]) => low <= code && code <= high) === !top.isNegated;
    stacks = stacks.filter(takes).flatMap((stack) => expand(stack.slice(1)));
  }
  return stacks.some(({ length }) => length === 0);
}

test.each(Object.keys(SCHEMAS))("every walk gives a valid value: %s", (name) => {
  const [rules, random] = [parse(toGbnf(schemaForm(SCHEMAS[name]))), new Random(name)];
  for (let round = 0; round < 30; round++) expect(faultIn(walk(rules, random), SCHEMAS[name])).toBeUndefined();
});

test("a string may have its maxLength of characters and no more, and a huge one makes a small grammar", () => {
  for (const maxLength of [0, 99, 100, 101, 250]) {
    const rules = parse(toGbnf(schemaForm({ type: "string", maxLength })));
    for (const length of [0, 99, 100, 101, 102, 200, 250, 251]) {
      const text = Array.from({ length }, (_, index) => ["a", "🦙", "\n"][index % 3]).join("");
      expect(accepts(rules, JSON.stringify(text))).toBe(length <= maxLength);
    }
  }
  const huge = toGbnf(schemaForm({ type: "string", maxLength: 2 ** 31 - 1 }));
  expect(huge.length).toBeLessThan(50_000);
  expect(accepts(parse(huge), JSON.stringify("a".repeat(301)))).toBe(true);
});

test("free text is held to a tag after each trigger, even one that overlaps itself", () => {
  const textOf = (units, minLength, maxLength) => fc.string({ unit: fc.constantFrom(...units), minLength, maxLength });
  fc.assert(
    fc.property(textOf("a🦙", 1, 4), textOf("aa🦙🦙1", 0, 12), fc.boolean(), (trigger, text, single) => {
      const tags = [{ begin: trigger, jsonSchema: '{"const": 1}', end: "" }];
      const isValid = (rest) => {
        if (!rest.includes(trigger)) return true;
        const after = rest.slice(rest.indexOf(trigger) + trigger.length);
        return single ? after === "1" : after[0] === "1" && isValid(after.slice(1));
      };
      const rules = parse(toGbnf(taggedForm({ trigger, tags, single })));
      for (const each of [text, `${text + trigger}1`]) expect(accepts(rules, each)).toBe(isValid(each));
    }),
  );
});

test("what llama-server would refuse, or take hours over, is refused first", () => {
  const optional = Object.fromEntries(Array.from({ length: 300 }, (_, index) => [`p${index}`, { type: "null" }]));
  expect(() => toGbnf(schemaForm({ properties: optional }))).toThrow("about 250 optional parts in a row");
  expect(toGbnf(schemaForm(record(optional)))).toContain("p299");
});

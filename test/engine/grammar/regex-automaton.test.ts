import fc from "fast-check";
import { expect, test } from "vitest";
import { accepts } from "../../../src/engine/grammar/automaton.js";
import { automatonOf } from "../../../src/engine/grammar/regex-automaton.js";
import { parseRegex } from "../../../src/engine/grammar/regex-parser.js";

const { pattern } = fc.letrec<Record<string, string>>((tie) => ({
  pattern: fc.array(tie("sequence"), { minLength: 1, maxLength: 2 }).map((parts) => parts.join("|")),
  sequence: fc.array(tie("term"), { maxLength: 3 }).map((parts) => parts.join("")),
  term: fc.oneof(
    { maxDepth: 2 },
    fc
      .tuple(fc.constantFrom("a", "b", "[ab]", "\\d", "😀", "\\.", "[\\]a]"), tie("count"))
      .map((parts) => parts.join("")),
    fc.constantFrom("^", "$"),
    fc
      .tuple(fc.constantFrom("(", "(?:"), tie("pattern"), fc.constant(")"), tie("count"))
      .map((parts) => parts.join("")),
    fc.tuple(fc.constantFrom("(?=", "(?!"), tie("pattern"), fc.constant(")")).map((parts) => parts.join("")),
  ),
  count: fc.constantFrom("", "", "?", "*", "+?", "{2}", "{0,2}", "{1,}"),
}));
const texts = fc.array(fc.string({ unit: fc.constantFrom("a", "b", "1", ".", "]"), maxLength: 5 }), { minLength: 20 });

test("an automaton accepts the texts in which JavaScript finds a match", () => {
  fc.assert(
    fc.property(pattern, fc.boolean(), texts, (inner, anchored, texts) => {
      const source = anchored ? `^(?:${inner})$` : inner;
      const automaton = automatonOf([parseRegex(source)]);
      for (const text of texts) expect(accepts(automaton, text), text).toBe(new RegExp(source, "u").test(text));
    }),
    { numRuns: 300 },
  );
});

test.each([".", "[^a]", "\\S", "\\s", "\\p{Lu}", "\\u{1F600}", "\\ud83d\\ude00", "\\x41", "\\0", "[\\w-]", "\\\\"])(
  "%s matches the same characters",
  (atom) => {
    const automaton = automatonOf([parseRegex(`^${atom}$`)]);
    for (const text of "aAÉ-_\\ \n\0\u00a0\u2028\uffff😀\u{10ffff}") {
      expect(accepts(automaton, text), text).toBe(new RegExp(`^${atom}$`, "u").test(text));
    }
  },
);

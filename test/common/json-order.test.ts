import fc from "fast-check";
import { expect, test } from "vitest";
import { JsonReader, parseInOrder } from "../../src/common/json.js";

const key = fc.oneof(fc.nat(30).map(String), fc.constantFrom("__proto__", '"1":', "\\"), fc.string());
const { object } = fc.letrec<{ object: string; value: string }>((tie) => ({
  object: fc
    .uniqueArray(fc.tuple(key, tie("value")), { selector: ([name]) => name, maxLength: 4 })
    .map((members) => `{${members.map(([name, value]) => `${JSON.stringify(name)}:${value}`)}}`),
  value: fc.oneof(
    { maxDepth: 3 },
    key.map((text) => JSON.stringify(text)),
    tie("object").map((json) => `[1,${json}]`),
    tie("object"),
  ),
}));

test("what is read is written again as it came", () => {
  fc.assert(fc.property(object, (json) => void expect(JSON.stringify(parseInOrder(json))).toBe(json)));
});

test("the reader gives what JSON.parse does, whatever the spacing", () => {
  const read = (json) => new JsonReader(json).value(Number, Object.fromEntries);
  fc.assert(
    fc.property(fc.json(), fc.constantFrom("", " ", "\t", "\r"), (json, indent) => {
      const text = JSON.stringify(JSON.parse(json), null, indent);
      expect(read(text)).toEqual(JSON.parse(text));
    }),
  );
});

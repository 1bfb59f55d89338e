import fc from "fast-check";

const EDGES = [
  ...[null, true, false, 0, 1, -1, 0.5, 1e-300, 1e308, 303, 304, 2 ** 31, 2 ** 32, 2 ** 53, -(2 ** 63)],
  ...["", " ", "\0", "\r\n", "\ud800", "😀", "{", "{}", "[]", "__proto__", "constructor", "<|im_end|>", "<think>", "#"],
  ...[
    [],
    [[]],
    [null],
    [""],
    [0],
    {},
    { type: "text" },
    { type: "function" },
    { $ref: "#" },
    JSON.parse('{"__proto__":1}'),
  ],
];
export const oddValue = fc.oneof(
  { weight: 4, arbitrary: fc.constantFrom(...EDGES) },
  { weight: 1, arbitrary: fc.jsonValue() },
);

function placesIn(value): [object, string][] {
  if (!value || typeof value !== "object") return [];
  return Object.keys(value).flatMap((key) => [[value, key] as [object, string], ...placesIn(value[key])]);
}

/** A good JSON value with a few of its parts removed or replaced, so that most get past the first check. */
export function mutated(good: object[]) {
  const edit = fc.tuple(fc.nat(), fc.option(oddValue, { nil: undefined, freq: 4 }));
  return fc.tuple(fc.constantFrom(...good), fc.array(edit, { minLength: 1, maxLength: 2 })).map(([original, edits]) => {
    const value = structuredClone(original);
    for (const [choice, replacement] of edits) {
      const places = placesIn(value);
      const [parent, key] = places[choice % places.length];
      if (replacement === undefined) delete parent[key];
      else parent[key] = structuredClone(replacement);
    }
    return value;
  });
}

/** Good bytes with a few overwritten, and perhaps cut short. */
export function damaged(good: Uint8Array[]) {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  return fc.tuple(fc.constantFrom(...good), edits, fc.option(fc.nat(), { freq: 2 })).map(([original, damage, cut]) => {
    const bytes = Buffer.from(original);
    for (const [position, byte] of damage) bytes[position % bytes.length] = byte;
    return cut !== null && cut % 4 === 0 ? bytes.subarray(0, cut % bytes.length) : bytes;
  });
}

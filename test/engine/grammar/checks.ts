import { expect } from "vitest";
import { faultIn } from "../../support/schemas.js";
import type { Walker } from "./walks.js";

/** Compares grammars with Ajv. */
export function checksWith(walker: Walker) {
  async function expectValidWalks(schema, count = 15) {
    const grammar = await walker.compile(schema);
    for (let seed = 0; seed < count; seed++) {
      expect(faultIn(await walker.walk(grammar, String(seed)), schema), JSON.stringify(schema)).toBeUndefined();
    }
    return grammar;
  }

  /** Walks are valid, and of `values` exactly those that Ajv accepts can be written. */
  async function expectToAgreeWithAjv(schema, values: unknown[], walks = 15) {
    const grammar = await expectValidWalks(schema, walks);
    for (const answer of values.map((value) => JSON.stringify(value))) {
      expect(await walker.allows(grammar, answer), `${answer} for ${JSON.stringify(schema)}`).toBe(
        !faultIn(answer, schema),
      );
    }
  }

  return { expectValidWalks, expectToAgreeWithAjv };
}

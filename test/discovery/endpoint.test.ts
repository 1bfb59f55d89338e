import fc from "fast-check";
import { afterEach, describe, expect, it, vi } from "vitest";
import { defaultNamespace, formatEndpoint, parseEndpoint } from "../../src/discovery/endpoint.js";

const LETTERS = "abcxyzABCXYZ0189_-";
const EXPECTED_FORM = /^endpoint must have the form dyn:\/\/namespace\.component\.endpoint/;
const part = fc.string({ unit: fc.constantFrom(...LETTERS), minLength: 1, maxLength: 63, size: "max" });
const endpoint = fc.record({ namespace: part, component: part, name: part });

describe("parseEndpoint", () => {
  it("reads what formatEndpoint writes, with or without the prefix", () => {
    fc.assert(
      fc.property(endpoint, (parts) => {
        const bare = `${parts.namespace}.${parts.component}.${parts.name}`;
        expect(formatEndpoint(parts)).toBe(`dyn://${bare}`);
        expect(parseEndpoint(`dyn://${bare}`)).toEqual(parts);
        expect(parseEndpoint(bare)).toEqual(parts);
      }),
    );
  });

  it("refuses any other character, wherever it is, and gives the expected form", () => {
    const stranger = fc.oneof(
      fc.constantFrom(..."./: \n\0"),
      fc.string({ unit: "binary", minLength: 1, maxLength: 1 }).filter((letter) => !/[\w-]/.test(letter)),
    );
    fc.assert(
      fc.property(endpoint.map(formatEndpoint), stranger, fc.nat(), (text, letter, place) => {
        const at = place % (text.length + 1);
        expect(() => parseEndpoint(text.slice(0, at) + letter + text.slice(at))).toThrow(EXPECTED_FORM);
      }),
      { numRuns: 1000 },
    );
  });

  it.each([
    "",
    "dyn://",
    "a.b",
    "a.b.c.d",
    "a..c",
    "a.b.c\n",
    "http://a.b.c",
    "dyn://dyn://a.b.c",
    `${"a".repeat(64)}.b.c`,
  ])("refuses %j", (text) => expect(() => parseEndpoint(text)).toThrow(EXPECTED_FORM));
});

describe("defaultNamespace", () => {
  afterEach(() => vi.unstubAllEnvs());

  it("is dynamo unless DYN_NAMESPACE names a valid one", () => {
    vi.stubEnv("DYN_NAMESPACE", "");
    expect(defaultNamespace()).toBe("dynamo");
    vi.stubEnv("DYN_NAMESPACE", "staging");
    expect(defaultNamespace()).toBe("staging");
    vi.stubEnv("DYN_NAMESPACE", "a.b");
    expect(defaultNamespace).toThrow(/^DYN_NAMESPACE must be .*got "a\.b"/);
  });
});

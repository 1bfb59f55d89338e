import fc from "fast-check";
import { expect, test } from "vitest";
import { parseKeysFile } from "../../src/access/keys-file.js";
import { Code } from "../../src/index.js";

const withKey = (entry) => `version: 1\nkeys:\n  - ${entry}`;

test("a key and its digest are the same entry", () => {
  // The first example of FIPS 180.
  const sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  const rest = "name: a, rate-limit: 5, max-open-requests: 2, cache-group: g";
  for (const secret of ["key: abc", `sha256: ${sha256.toUpperCase()}`]) {
    expect(parseKeysFile(withKey(`{${secret}, ${rest}}`), "f")).toEqual([
      { name: "a", sha256, rateLimit: 5, maxOpenRequests: 2, cacheGroup: "g", operator: false },
    ]);
  }
});

test.each([
  ["version: 2\nkeys: []", "f: version must be 1"],
  ["sk-secret", "f: the file must be an object"],
  ["version: 1\nkeys: [sk-secret", "f: line 2 is not valid YAML"],
  [withKey("sk-secret"), "f: keys[0] must be an object"],
  [withKey("{name: a}"), "f: keys[0] must have either key or sha256"],
  [withKey("{name: a, sha256: sk-secret}"), "f: keys[0].sha256 must be 64 hexadecimal digits"],
  [withKey("{name: a, key: k, rate-limit: -1}"), "f: keys[0].rate-limit must be at least 0"],
  [withKey("{name: a, key: k, sk-secret: 1}"), "f: keys[0] must have no fields but name, key, sha256, rate-limit"],
])("%j is refused", (text, message) => {
  expect(() => parseKeysFile(text, "f")).toThrow(message);
});

test("no damage to a file makes an error show its key", () => {
  const good = withKey("name: a\n    key: QQQQQQQQ\n    operator: true\n");
  const scrap = fc.string({ unit: fc.constantFrom(..."*&!%:{}[]\"'\n\t -?|#,"), maxLength: 3 });
  fc.assert(
    fc.property(fc.nat(good.length), fc.nat(6), scrap, (at, cut, text) => {
      try {
        parseKeysFile(good.slice(0, at) + text + good.slice(at + cut), "f");
      } catch (error) {
        expect(error.code).toBe(Code.InvalidArgument);
        expect(error.message).not.toContain("Q");
      }
    }),
    { numRuns: 500 },
  );
});

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseKeysFile, sha256Of } from "../../src/access/keys-file.js";
import { openGuard } from "../../src/access/open-guard.js";
import { Code } from "../../src/index.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { silent } from "../support/local-mesh.js";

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

const PLAIN = "version: 1\nkeys:\n  - name: a\n    key: abc\n    rate-limit: 5\n    operator: true\n";

test.each([
  ["CR line ends", PLAIN.replaceAll("\n", "\r")],
  ["CRLF line ends", PLAIN.replaceAll("\n", "\r\n")],
  ["quoted values", PLAIN.replace(/: (.+)/g, ': "$1"')],
  ["other spellings", PLAIN.replace("rate-limit", "rateLimit").replace("keys", "Keys").replace("true", "yes")],
])("a file with %s is read as the plain one is", (_, text) => {
  expect(parseKeysFile(text, "f")).toEqual([{ name: "a", sha256: sha256Of("abc"), rateLimit: 5, operator: true }]);
});

test("a key or a name that looks like a number is taken as it is written", () => {
  const [entry] = parseKeysFile(withKey("{name: 007, key: 1e5, models: 1.10}"), "f");
  expect(entry).toMatchObject({ name: "007", sha256: sha256Of("1e5"), models: ["1.10"] });
});

test("a file in UTF-16, as PowerShell writes it, lets its key in", async () => {
  const file = join(scratchFolder(), "keys.yaml");
  writeFileSync(file, `\ufeff${PLAIN}`, "utf16le");
  const guard = await openGuard({ keys: [], file }, {}, { logger: silent, signal: AbortSignal.abort() });
  expect(guard({ headers: { authorization: "Bearer abc" } }, "operator")).toMatchObject({ operator: true });
});

test.each([
  ["version: 2\nkeys: []", "f:1: version must be 1, got 2"],
  ["", "f: the file is empty"],
  ["keys: []", "f: a keys file needs the line `version: 1`"],
  ["version: 1", "f: a keys file needs a list under `keys`"],
  ["version: 1\nkeys:\n  a: sk-secret", "f:2: keys must be a list"],
  ["sk-secret", "f:1: a keys file must be a mapping"],
  ["version: 1\nkeys: [sk-secret", "f:2: this is not valid YAML"],
  [PLAIN.replace("    key", "\tkey"), "f:4: YAML is indented with spaces, and this line has a tab"],
  [PLAIN.replace("key: ", "key:\u00a0"), "f:4: this line has a no-break space"],
  [PLAIN.replace("rate-limit", "rate-limt"), 'f:5: a key has no field "rate-limt"; did you mean "rate-limit"?'],
  [PLAIN.replace("rate-limit", "department"), 'f:5: a key has no field "department"; its fields are name, key, '],
  [PLAIN.replace("rate-limit", "sk-secret"), "f:5: a key has no such field as this; its fields are name, key, "],
  [PLAIN.replace("rate-limit", "key"), 'f:5: "key" is also given at f:4'],
  [PLAIN.replace("5", "-1"), "f:5: rate-limit must be at least 0, got -1"],
  [PLAIN.replace("5", "sk-secret"), "f:5: rate-limit must be a number"],
  [PLAIN.replace("5", ""), "f:5: rate-limit has no value"],
  [PLAIN.replace("abc", "my secret"), "f:4: key must be 1 to 1024 ASCII characters"],
  [PLAIN.replace("abc", "*secret"), "f:4: this alias names no anchor"],
  [withKey("sk-secret"), "f:3: a key must be a mapping"],
  [withKey("{key: sk-secret}"), "f:3: a key needs a name"],
  [withKey("{name: a}"), "f:3: a key must have either key or sha256"],
  [withKey("{name: a, sha256: secret}"), "f:3: sha256 must be 64 hexadecimal digits"],
])("%j is refused", (text, message) => {
  expect(() => parseKeysFile(text, "f")).toThrow(message);
  expect(() => parseKeysFile(text, "f")).not.toThrow("secret");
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

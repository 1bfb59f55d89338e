import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { StatorError } from "../../src/common/stator-error.js";
import { parseMooncakeTrace, readMooncakeTrace } from "../../src/load/workloads/mooncake-trace.js";
import { MAX_LINE_LENGTH } from "../../src/load/workloads/text-lines.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { chunkSizes, splitBytes } from "./support/split-bytes.js";

const line = (fields = {}) =>
  JSON.stringify({ timestamp: 0, input_length: 600, output_length: 5, hash_ids: [1, 2], ...fields });
const parse = (text: string, options = {}) => parseMooncakeTrace([Buffer.from(text)], "t.jsonl", options);

const ENCODINGS = [
  (text: string) => Buffer.from(text),
  (text: string) => Buffer.from(`\uFEFF${text}`),
  (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
];

test("a trace reads back in any encoding and with any line ends, cut anywhere", async () => {
  const records = fc.array(fc.tuple(fc.array(fc.maxSafeNat(), { minLength: 1 }), fc.nat(511), fc.nat(2000)), {
    minLength: 1,
  });
  const lineEnd = fc.constantFrom("\n", "\r\n", "\r", "\n \n");
  await fc.assert(
    fc.asyncProperty(records, lineEnd, fc.constantFrom(...ENCODINGS), chunkSizes, async (rows, end, encode, sizes) => {
      const expected = rows.map(([hashIds, missing, outputLength], index) => {
        return { timestampMs: index * 1.5, inputLength: hashIds.length * 512 - missing, outputLength, hashIds };
      });
      const lines = expected.map(({ timestampMs, inputLength, outputLength, hashIds }) =>
        line({
          timestamp: timestampMs,
          input_length: inputLength,
          output_length: outputLength,
          hash_ids: hashIds,
          x: "é",
        }),
      );
      const read = (text: string) => parseMooncakeTrace(splitBytes(encode(text), sizes), "t");
      expect((await read(lines.join(end))).records).toEqual(expected);
      const badLine = lines.length * (end === "\n \n" ? 2 : 1) + 1;
      await expect(read([...lines, "oops", ""].join(end))).rejects.toThrow(`t line ${badLine}: `);
    }),
  );
});

test("any bytes that are no trace give an error for users", async () => {
  const junk = fc.oneof(
    fc.uint8Array(),
    fc.json().map((text) => Buffer.from(text)),
  );
  await fc.assert(
    fc.asyncProperty(junk, async (bytes) => {
      await expect(parseMooncakeTrace([bytes], "t")).rejects.toBeInstanceOf(StatorError);
    }),
  );
});

test("a limit stops the reading, and records are put in order of time", async () => {
  const { records } = await parse([line({ timestamp: 9 }), line({ timestamp: 3 }), "not read"].join("\n"), {
    limit: 2,
  });
  expect(records.map(({ timestampMs }) => timestampMs)).toEqual([3, 9]);
});

test("takes comments, and numbers in quotes", async () => {
  const quoted = line({ timestamp: "0", input_length: "600", output_length: "5", hash_ids: ["1", "2"] });
  expect(await parse(`# exported\n// today\n${quoted}`)).toEqual(await parse(line()));
});

test.each([
  ["{oops", "the line must be one JSON object ("],
  ["7", "the line must be an object, got 7"],
  ["[", 'a trace must have one object on each line, not an array, got "["'],
  [line({ timestamp: -1 }), "timestamp must be at least 0, got -1"],
  [line({ input_length: 3e6 }), "input_length must be at most 2097152, got 3000000"],
  [line({ output_length: undefined }), "output_length must be a number, got nothing"],
  [line({ hash_ids: [1, "b"] }), 'hash_ids[1] must be a number, got "b"'],
  [line({ hash_ids: [1, 2 ** 60] }), "hash_ids[1] must be at most 9007199254740991"],
  [line({ hash_ids: [1] }), "hash_ids must have 2 items for an input_length of 600 in blocks of 512, got 1"],
])("refuses %s", async (bad, message) => {
  await expect(parse(`${line()}\n${bad}\n`)).rejects.toThrow(`t.jsonl line 2: ${message}`);
});

test("refuses an empty file, an endless line and a missing file", async () => {
  await expect(parse("\n")).rejects.toThrow("t.jsonl must have at least 1 request, got 0");
  await expect(parse("x".repeat(MAX_LINE_LENGTH + 1))).rejects.toThrow("line 1 must have at most 1048576 characters");
  await expect(readMooncakeTrace(join(scratchFolder(), "none"))).rejects.toThrow(
    /^cannot read the trace .*none: ENOENT/,
  );
});

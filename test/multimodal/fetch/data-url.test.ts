import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { parseDataUrl } from "../../../src/multimodal/fetch/data-url.js";

const SPELLINGS: ((bytes: Buffer) => string)[] = [
  (bytes) => `data:image/png;base64,${bytes.toString("base64")}`,
  (bytes) => `data:;base64,${bytes.toString("base64url")}`,
  (bytes) => `DATA:audio/webm;codecs=opus;BASE64,${bytes.toString("base64").replace(/.{7}/g, "$&\r\n")} `,
  (bytes) => `data:image/png;base64,${encodeURIComponent(bytes.toString("base64"))}`,
  (bytes) => `data:image/png,${bytes.toString("hex").replace(/../g, "%$&")}`,
];

describe("parseDataUrl", () => {
  it("gives back any bytes in any spelling, up to exactly the limit", () => {
    fc.assert(
      fc.property(fc.uint8Array({ minLength: 1, maxLength: 600, size: "max" }), (bytes) => {
        for (const spell of SPELLINGS) {
          const url = spell(Buffer.from(bytes));
          expect(Buffer.from(bytes).equals(parseDataUrl(url, bytes.length))).toBe(true);
          expect(() => parseDataUrl(url, bytes.length - 1)).toThrow("--media-max-bytes");
        }
      }),
    );
  });

  it("keeps to the limit or refuses, whatever the text", () => {
    const text = fc.string({ unit: fc.constantFrom(..."Aa9+/-_=%, \né😀\ud800") });
    fc.assert(
      fc.property(fc.constantFrom("data:", "data:,", "data:;base64,"), text, (head, rest) => {
        let bytes: Uint8Array;
        try {
          bytes = parseDataUrl(head + rest, 4);
        } catch (error) {
          expect(error).toMatchObject({ code: Code.InvalidArgument });
          return;
        }
        expect(bytes.length).toBeLessThanOrEqual(4);
      }),
    );
  });

  it.each(["QUJD!", "Q", "QUJDQ", "QQ==QQ==", "QQ===", "QUJé", "QU%zz"])("refuses the base64 %s", (digits) => {
    expect(() => parseDataUrl(`data:;base64,${digits}`, 100)).toThrow("valid base64");
  });

  it("keeps a stray percent sign, and text as UTF-8", () => {
    expect(Buffer.from(parseDataUrl("data:,é 5%z%41%4", 100)).toString()).toBe("é 5%zA%4");
  });

  it("refuses a URL without a comma", () => {
    expect(() => parseDataUrl("data:image/png;base64", 100)).toThrow("needs a comma");
  });
});

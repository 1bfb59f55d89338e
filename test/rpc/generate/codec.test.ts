import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { GenerateRequestSchema, GenerateResponseSchema } from "../../../src/gen/stator/v1/generate_pb.js";
import { decodeGenerateResponse, encodeGenerateRequest } from "../../../src/rpc/generate/codec.js";

const id = fc.oneof(fc.nat(200), fc.nat(200_000), fc.integer({ min: 0, max: 2 ** 32 - 1 }));
const output = fc.record(
  {
    requestId: fc.oneof(
      fc.string({ maxLength: 4 }),
      fc.string({ unit: "grapheme" }),
      fc.string({ minLength: 120, maxLength: 130 }),
    ),
    tokenIds: fc.oneof(fc.array(id, { maxLength: 2 }), fc.array(id, { minLength: 50, maxLength: 70 })),
    text: fc.constantFrom("", "", "", "a"),
  },
  { noNullPrototype: true },
);
const encoded = fc
  .array(output)
  .map((outputs) => toBinary(GenerateResponseSchema, create(GenerateResponseSchema, { outputs })));

function attempt(work) {
  try {
    return work();
  } catch {
    return "refused";
  }
}

test("any response is read as the library reads it", () => {
  fc.assert(
    fc.property(encoded, (bytes) => {
      expect(decodeGenerateResponse(bytes)).toStrictEqual(fromBinary(GenerateResponseSchema, bytes));
    }),
  );
});

test("a damaged response is read as the library reads it, or refused", () => {
  const property = fc.property(encoded, fc.nat(), fc.nat(255), (bytes, place, byte) => {
    bytes[place % bytes.length] = byte;
    const ours = attempt(() => decodeGenerateResponse(bytes));
    if (ours !== "refused") expect(ours).toEqual(fromBinary(GenerateResponseSchema, bytes));
  });
  fc.assert(property, { numRuns: 1000 });
});

test("the library reads back any prompt, and a bad id is refused", () => {
  const requestOf = (ids, generatedCount = 0) => {
    const input = { case: "tokens" as const, value: { ids, generatedCount } };
    return create(GenerateRequestSchema, { command: { case: "start", value: { input, model: "m", minTokens: 3 } } });
  };
  fc.assert(
    fc.property(fc.array(id, { maxLength: 300, size: "max" }), fc.nat(2), (ids, count) => {
      expect(fromBinary(GenerateRequestSchema, encodeGenerateRequest(requestOf(ids, count)))).toEqual(
        requestOf(ids, count),
      );
    }),
  );
  for (const bad of [-1, 0.5, 2 ** 32]) expect(() => encodeGenerateRequest(requestOf([bad]))).toThrow("uint32");
});

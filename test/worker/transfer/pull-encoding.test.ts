import { create, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { PullResponseSchema } from "../../../src/gen/stator/v1/kv_transfer_pb.js";
import { encodePullResponse } from "../../../src/worker/transfer/pull-encoding.js";

test("it gives the bytes that the protobuf library does", () => {
  const hash = fc.bigInt({ min: 1n, max: 2n ** 64n - 1n });
  const block = fc.record({ hash, checksum: hash, data: fc.uint8Array({ minLength: 1, maxLength: 300, size: "max" }) });
  fc.assert(
    fc.property(fc.record({ blocks: fc.array(block), cachedTokens: fc.nat() }), (response) => {
      expect(new Uint8Array(encodePullResponse(response))).toEqual(
        toBinary(PullResponseSchema, create(PullResponseSchema, response)),
      );
    }),
  );
});

import type { MessageInitShape } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { KvBlockSchema, PullResponseSchema } from "../../gen/stator/v1/kv_transfer_pb.js";

let scratch = Buffer.alloc(0);

/**
 * The same bytes as `toBinary` gives, valid until the next call, which is enough as grpc-js frames them at once.
 * `toBinary` copies a block into fresh memory several times, and that was most of the cost of a transfer.
 */
export function encodePullResponse({ blocks = [], cachedTokens }: MessageInitShape<typeof PullResponseSchema>): Buffer {
  const { field } = KvBlockSchema;
  const writer = new BinaryWriter();
  const parts: Uint8Array[] = [];
  for (const { hash = 0n, checksum = 0n, data = new Uint8Array() } of blocks) {
    writer.tag(field.hash.number, WireType.Bit64).fixed64(hash);
    const before = writer.tag(field.data.number, WireType.LengthDelimited).uint32(data.length).finish();
    const after = writer.tag(field.checksum.number, WireType.Bit64).fixed64(checksum).finish();
    writer.tag(PullResponseSchema.field.blocks.number, WireType.LengthDelimited);
    parts.push(writer.uint32(before.length + data.length + after.length).finish(), before, data, after);
  }
  if (cachedTokens)
    parts.push(writer.tag(PullResponseSchema.field.cachedTokens.number, WireType.Varint).uint32(cachedTokens).finish());

  const size = parts.reduce((sum, { length }) => sum + length, 0);
  if (scratch.length < size) scratch = Buffer.alloc(size);
  let at = 0;
  for (const part of parts) {
    scratch.set(part, at);
    at += part.length;
  }
  return scratch.subarray(0, size);
}

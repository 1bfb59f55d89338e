import { decode } from "@msgpack/msgpack";
import { z } from "zod";
import { isUint32, listOf } from "../../../common/parse-with.js";

/** The order of each event's fields where it is a tagged array. Later versions write a map with a `type`. */
const FIELDS: Record<string, string[]> = {
  BlockStored: [
    "block_hashes",
    "parent_block_hash",
    "token_ids",
    "block_size",
    "lora_id",
    "medium",
    "lora_name",
    "extra_keys",
    "group_idx",
    "kv_cache_spec_kind",
  ],
  BlockRemoved: ["block_hashes", "medium", "group_idx"],
  AllBlocksCleared: [],
};

/** An integer or a digest, and opaque either way. */
const Hash = z
  .union([z.bigint(), z.int(), z.instanceof(Uint8Array)])
  .transform((hash) => (hash instanceof Uint8Array ? Buffer.from(hash).toString("base64") : String(hash)));
const blocks = { block_hashes: z.array(Hash), medium: z.string().nullish(), group_idx: z.int().nullish() };

const Stored = z.object({
  type: z.literal("BlockStored"),
  ...blocks,
  parent_block_hash: Hash.nullish(),
  token_ids: listOf(z.uint32(), Number.POSITIVE_INFINITY, isUint32),
  block_size: z.int(),
  lora_id: z.unknown().optional(),
  lora_name: z.unknown().optional(),
  /** For each block, what its hash covers beside its tokens: a salt, a picture, an adapter. */
  extra_keys: z.array(z.array(z.unknown()).nullable()).nullish(),
  kv_cache_spec_kind: z.string().nullish(),
  /** From SGLang, which has no extra keys. */
  cache_salt: z.string().nullish(),
});
const Event = z.discriminatedUnion("type", [
  Stored,
  z.object({ type: z.literal("BlockRemoved"), ...blocks }),
  z.object({ type: z.literal("AllBlocksCleared") }),
]);
const Batch = z.tuple([z.unknown(), z.array(z.union([z.array(z.unknown()), z.looseObject({})]))], z.unknown());

export type BlockStored = z.infer<typeof Stored>;
export type VllmEvent = z.infer<typeof Event>;

/** The events of one message, without those of unknown types. Throws if it is malformed. */
export function decodeBatch(payload: Uint8Array): VllmEvent[] {
  const [, events] = Batch.parse(decode(payload, { useBigInt64: true }));
  return events.flatMap((event) => {
    const type = Array.isArray(event) ? event[0] : event.type;
    if (typeof type !== "string" || !Object.hasOwn(FIELDS, type)) return [];
    if (!Array.isArray(event)) return Event.parse(event);
    return Event.parse({ type, ...Object.fromEntries(FIELDS[type]!.map((name, index) => [name, event[index + 1]])) });
  });
}

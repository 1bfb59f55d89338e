import { type EncoderFamily, encoder } from "./parts.js";

const ATTENTION = { qkv: ["attn.q", "attn.k", "attn.v"], output: "attn.o", norm: "LayerNorm" };
/** `transformers` uses this many, and the padding id below, whatever the config says. */
const BUCKETS = 32;

export const mpnet: EncoderFamily = {
  prefix: "mpnet.",
  describe(sizes, config) {
    config.requireNeutral({ relative_attention_num_buckets: BUCKETS });
    return {
      ...encoder(sizes, ATTENTION, ["classifier.dense", "classifier.out_proj"]),
      paddingId: 1,
      relativeBias: { name: "encoder.relative_attention_bias.weight", shape: [BUCKETS, sizes.heads] },
    };
  },
};

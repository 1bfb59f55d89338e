import type { Config } from "../../model/config-fields.js";
import type { TensorSpec } from "../../model/decoder-spec.js";
import { type AttentionNames, type EncoderFamily, type EncoderSizes, encoder } from "./parts.js";

export const BERT_ATTENTION: AttentionNames = {
  qkv: ["self.query", "self.key", "self.value"],
  output: "output.dense",
  norm: "output.LayerNorm",
};

export function tokenTypes({ hiddenSize }: EncoderSizes, config: Config): TensorSpec {
  return { name: "embeddings.token_type_embeddings.weight", shape: [config.size("type_vocab_size", 2), hiddenSize] };
}

export const bert: EncoderFamily = {
  prefix: "bert.",
  describe: (sizes, config) => ({
    ...encoder(sizes, BERT_ATTENTION, ["pooler.dense", "classifier"]),
    tokenTypes: tokenTypes(sizes, config),
  }),
};

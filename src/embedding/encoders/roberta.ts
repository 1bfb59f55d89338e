import { BERT_ATTENTION, tokenTypes } from "./bert.js";
import { type EncoderFamily, encoder } from "./parts.js";

/** XLM-RoBERTa differs only in its tokenizer. */
export const roberta: EncoderFamily = {
  prefix: "roberta.",
  describe: (sizes, config) => ({
    ...encoder(sizes, BERT_ATTENTION, ["classifier.dense", "classifier.out_proj"]),
    tokenTypes: tokenTypes(sizes, config),
    paddingId: config.choice("pad_token_id", [0, 1], 1),
  }),
};

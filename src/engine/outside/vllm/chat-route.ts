import { Feature } from "../../../gen/stator/v1/model_card_pb.js";
import { hashedSalt } from "../body-fields.js";
import type { ChatRoute } from "../chat-route.js";
import { samplingFields } from "./completion-body.js";

export const VLLM_CHAT_ROUTE: ChatRoute = {
  features: [Feature.PENALTIES, Feature.JSON_SCHEMA],
  fieldsOf: ({ sampling, adjustments, cacheKey }) => ({
    ...samplingFields(sampling, adjustments),
    // vLLM warns of each field that it does not know.
    repeat_penalty: undefined,
    cache_salt: hashedSalt(cacheKey),
  }),
};

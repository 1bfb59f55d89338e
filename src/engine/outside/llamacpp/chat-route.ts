import { Feature } from "../../../gen/stator/v1/model_card_pb.js";
import type { CacheKey } from "../../../kv/cache-key.js";
import type { ChatRoute } from "../chat-route.js";
import { parseSchema } from "../parse-schema.js";
import { checkSchema } from "./check-schema.js";
import { samplingFields } from "./completion-body.js";

export function llamacppChatRoute(contextLength: number, mayReuseCache: (key: CacheKey) => boolean): ChatRoute {
  return {
    // No frequency penalty, which needs the prompt's tokens.
    features: [Feature.REPETITION_PENALTY, Feature.JSON_SCHEMA],
    fieldsOf({ start: { input, constraint }, sampling, adjustments, cacheKey }) {
      // On this route the server makes its own grammars.
      if (constraint?.form.case === "jsonSchema")
        checkSchema(parseSchema(constraint.form.value, "json_schema"), "json_schema");
      for (const [index, { parameters }] of (input.case === "chat" ? input.value.tools : []).entries())
        checkSchema(parseSchema(parameters || "{}", "tools"), `tools[${index}].parameters`);
      return { ...samplingFields(sampling, adjustments, contextLength), cache_prompt: mayReuseCache(cacheKey) };
    },
  };
}

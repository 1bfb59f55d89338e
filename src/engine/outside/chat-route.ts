import type { Start } from "../../gen/stator/v1/generate_pb.js";
import type { Feature } from "../../gen/stator/v1/model_card_pb.js";
import type { CacheKey } from "../../kv/cache-key.js";
import type { LogitAdjustments, SamplingSettings } from "../../request/sampling-rules.js";

/** A chat, with the model's defaults filled in. */
export interface RelayedChat {
  start: Start;
  sampling: SamplingSettings;
  adjustments: LogitAdjustments;
  cacheKey: CacheKey;
}

/** A server's /v1/chat/completions, which gets the chats that have pictures. Those have no form as token ids. */
export interface ChatRoute {
  /** What it honours there with Stator's meaning, beside tools and template variables. */
  features: Feature[];
  /** What to add to a body in OpenAI's form, so that nothing is left to the server's own defaults. */
  fieldsOf(chat: RelayedChat): object;
}

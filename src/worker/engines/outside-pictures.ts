import { invalid } from "../../common/stator-error.js";
import type { ChatRoute } from "../../engine/outside/chat-route.js";
import { EngineHttp } from "../../engine/outside/engine-http.js";
import { OpenAiServer } from "../../engine/outside/openai/openai-server.js";
import { MediaKind } from "../../gen/stator/v1/generate_pb.js";
import { Feature, type ModelCard } from "../../gen/stator/v1/model_card_pb.js";
import { cacheKeyFromWire } from "../../kv/cache-key.js";
import { resolveAdjustments, resolveSampling } from "../../request/sampling-rules.js";
import type { LoadedModel, ModelOptions } from "./definition.js";

/** What a gateway does for the other chats, the server does for these. */
const LAYOUT_FEATURES = [Feature.TOOLS, Feature.TEMPLATE_VARIABLES];

/** Lets a worker that takes tokens pass the chats that have pictures to its server's chat route. */
export function withPictures(
  card: ModelCard,
  route: ChatRoute,
  server: { name: string; model: string },
  { outside }: ModelOptions,
): Pick<LoadedModel, "card" | "relayed"> {
  const http = new EngineHttp(server.name, `${outside!.url}/v1`, outside!.apiKey);
  const chats = new OpenAiServer(http, server.model, (start) => {
    // The chat route would answer for an adapter with its base.
    if (start.adapterDigest || (start.model && start.model !== card.name))
      throw invalid("model", `must be ${card.name} for a chat with pictures`, start.model);
    return route.fieldsOf({
      start,
      sampling: resolveSampling(start, card),
      adjustments: resolveAdjustments(start, card),
      cacheKey: cacheKeyFromWire(start),
    });
  });
  return {
    card: { ...card, relayedMedia: [MediaKind.IMAGE], features: [...card.features, ...LAYOUT_FEATURES] },
    relayed: { server: chats, card: { ...card, features: [...route.features, ...LAYOUT_FEATURES] } },
  };
}

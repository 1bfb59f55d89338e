import { getJson } from "../../http/router.js";
import type { Dialect } from "../dialect.js";
import { findModel } from "../find-model.js";
import { generateRoute } from "../generate-route.js";
import { errorBody } from "./error-body.js";
import { parseChatRequest, parseCompletionRequest } from "./parse-request.js";

export const OPENAI: Dialect = {
  errorBody,
  routes(backend) {
    const created = Math.floor(Date.now() / 1000);
    const models = (): { id: string }[] =>
      backend.models().map(({ name, contextLength }) => ({
        id: name,
        object: "model",
        created,
        owned_by: "stator",
        max_model_len: contextLength || null,
      }));
    return {
      "/v1/chat/completions": generateRoute(backend, parseChatRequest),
      "/v1/completions": generateRoute(backend, parseCompletionRequest),
      "/v1/models": getJson(() => ({ object: "list", data: models() })),
      "/v1/models/": getJson((name) => findModel(models(), name)),
    };
  },
};

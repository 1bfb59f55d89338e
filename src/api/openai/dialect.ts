import { Code, quote, StatorError } from "../../common/stator-error.js";
import { getJson } from "../../http/router.js";
import type { Dialect } from "../dialect.js";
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

function findModel(models: readonly { id: string }[], name: string): object {
  const model = models.find(({ id }) => [id, encodeURI(id), encodeURIComponent(id)].includes(name));
  if (model) return model;
  const known = models.map(({ id }) => quote(id)).join(", ") || "none";
  const message = `the model ${quote(name)} is not served; the models are ${known}`;
  throw new StatorError(Code.NotFound, message, { field: "model" });
}

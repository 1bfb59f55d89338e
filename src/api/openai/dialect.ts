import { getJson } from "../../http/router.js";
import { kindName } from "../../request/model-kinds.js";
import type { ListedModel } from "../../rpc/models.js";
import type { Dialect } from "../dialect.js";
import { generateRoute } from "../generate-route.js";
import { modelRoute } from "../model-route.js";
import { errorBody } from "./error-body.js";
import { parseChatRequest, parseCompletionRequest } from "./parse-request.js";

export const OPENAI: Dialect = {
  errorBody,
  routes(backend) {
    const created = Math.floor(Date.now() / 1000);
    const describe = ({ name, contextLength, kinds, dimensions, promptNames, ...others }: ListedModel): object => ({
      id: name,
      object: "model",
      created,
      owned_by: "stator",
      max_model_len: contextLength || null,
      alias_of: others.aliasOf,
      parent: others.parent,
      kinds: kinds.map(kindName),
      dimensions,
      prompt_names: promptNames,
    });
    return {
      "/v1/chat/completions": generateRoute(backend, parseChatRequest),
      "/v1/completions": generateRoute(backend, parseCompletionRequest),
      "/v1/models": getJson((_, caller) => ({ object: "list", data: backend.models(undefined, caller).map(describe) })),
      "/v1/models/": modelRoute(backend, describe),
    };
  },
};

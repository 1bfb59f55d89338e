import type { JsonBody } from "../../http/json.js";
import type { Caller } from "../../rpc/admission.js";
import { countRoute } from "../count-route.js";
import type { Dialect, ParsedRequest } from "../dialect.js";
import { generateRoute } from "../generate-route.js";
import { errorBody } from "../openai/error-body.js";
import { isFromCodex, withOverflowInStream } from "./codex-overflow.js";
import { parseRequest } from "./parse-request.js";
import { ResponseStore } from "./response-store.js";
import { SharedResponseStore } from "./shared-store.js";
import { storedRoutes } from "./stored-routes.js";

/** OpenAI's Responses API. */
export const RESPONSES: Dialect = {
  errorBody,
  routes(backend) {
    const store = backend.siblings ? new SharedResponseStore(backend.siblings) : new ResponseStore();
    const parse = (body: JsonBody, caller: Caller): Promise<ParsedRequest> => parseRequest(body, caller, store);
    const forCodex = { ...backend, generate: withOverflowInStream(backend.generate) };
    return {
      "/v1/responses": [generateRoute(backend, parse), { ...generateRoute(forCodex, parse), claims: isFromCodex }],
      "/v1/responses/input_tokens": countRoute(backend, async (body, caller) => {
        const { starts, ...request } = await parse(body, caller);
        return {
          ...request,
          start: starts[0]!,
          respond: ({ tokens }) => ({ object: "response.input_tokens", input_tokens: tokens.length }),
        };
      }),
      "/v1/responses/": storedRoutes(store),
    };
  },
};

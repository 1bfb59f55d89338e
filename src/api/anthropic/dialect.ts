import { countRoute } from "../count-route.js";
import type { Dialect } from "../dialect.js";
import { generateRoute } from "../generate-route.js";
import { errorBody, errorStatus } from "./errors.js";
import { modelRoutes } from "./models.js";
import { parseCountRequest, parseMessagesRequest } from "./parse-request.js";

export const ANTHROPIC: Dialect = {
  errorBody,
  errorStatus,
  requestIdHeader: "request-id",
  claims: ({ headers }) => headers["anthropic-version"] !== undefined,
  routes: (backend) => ({
    "/v1/messages": generateRoute(backend, parseMessagesRequest),
    "/v1/messages/count_tokens": countRoute(backend, parseCountRequest),
    ...modelRoutes(backend),
  }),
};

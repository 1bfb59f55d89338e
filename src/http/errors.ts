import { Code, StatorError } from "../common/stator-error.js";
import { RateLimited } from "../rpc/admission.js";
import { BodyTooLarge, sendJson } from "./json.js";
import type { HttpResponse } from "./types.js";

interface Mapping {
  status: number;
  type: string;
  code: string | null;
  headers?: Record<string, string>;
}

const RETRY_SOON = { "retry-after": "1" };
const INTERNAL: Mapping = { status: 500, type: "server_error", code: null };

const MAPPINGS: Partial<Record<Code, Mapping>> = {
  [Code.InvalidArgument]: { status: 400, type: "invalid_request_error", code: null },
  [Code.Unimplemented]: { status: 400, type: "invalid_request_error", code: "unsupported_parameter" },
  [Code.Unauthenticated]: {
    status: 401,
    type: "invalid_request_error",
    code: "invalid_api_key",
    headers: { "www-authenticate": "Bearer" },
  },
  [Code.PermissionDenied]: { status: 403, type: "invalid_request_error", code: "insufficient_permissions" },
  [Code.NotFound]: { status: 404, type: "invalid_request_error", code: "model_not_found" },
  [Code.ResourceExhausted]: { status: 429, type: "rate_limit_error", code: "overloaded", headers: RETRY_SOON },
  [Code.Unavailable]: { status: 503, type: "server_error", code: "unavailable", headers: RETRY_SOON },
  [Code.DeadlineExceeded]: { status: 504, type: "server_error", code: "timeout" },
  // The OpenAI SDKs retry a 500 unless told not to, and this request may be what ends workers.
  [Code.Aborted]: { ...INTERNAL, code: "too_many_failovers", headers: { "x-should-retry": "false" } },
};

function mappingOf(cause: unknown): Mapping {
  const mapping = MAPPINGS[StatorError.from(cause).code] ?? INTERNAL;
  if (!(cause instanceof RateLimited)) return mapping;
  return { ...mapping, code: "rate_limit_exceeded", headers: { "retry-after": String(cause.retryAfterSeconds) } };
}

export function errorBody(cause: unknown): object {
  const { message, field } = StatorError.from(cause);
  const mapping = mappingOf(cause);
  return { error: { message, type: mapping.type, param: field ?? null, code: mapping.code } };
}

export function sendError(response: HttpResponse, cause: unknown): void {
  const { status, headers } = mappingOf(cause);
  sendJson(response, cause instanceof BodyTooLarge ? 413 : status, errorBody(cause), headers);
}

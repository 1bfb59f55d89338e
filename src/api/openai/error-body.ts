import { Code, type StatorError } from "../../common/stator-error.js";
import { RateLimited, statusOf } from "../../http/errors.js";

const CODES: Partial<Record<Code, string>> = {
  [Code.Unimplemented]: "unsupported_parameter",
  [Code.Unauthenticated]: "invalid_api_key",
  [Code.PermissionDenied]: "insufficient_permissions",
  [Code.NotFound]: "model_not_found",
  [Code.ResourceExhausted]: "overloaded",
  [Code.Unavailable]: "unavailable",
  [Code.DeadlineExceeded]: "timeout",
  [Code.Aborted]: "too_many_failovers",
};

export function errorBody(error: StatorError): object {
  const status = statusOf(error);
  const type = status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error";
  const code = error instanceof RateLimited ? "rate_limit_exceeded" : (error.reason ?? CODES[error.code] ?? null);
  return { error: { message: error.message, type, param: error.field ?? null, code } };
}

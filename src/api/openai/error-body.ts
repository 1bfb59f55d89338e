import { CONTEXT_EXCEEDED, Code, type StatorError } from "../../common/stator-error.js";
import { statusOf } from "../../http/errors.js";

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
  const code = error.reason ?? CODES[error.code] ?? null;
  const message = error.reason === CONTEXT_EXCEEDED ? overflowMessage(error) : error.message;
  return { error: { message, type, param: error.field ?? null, code } };
}

/** Clients such as LiteLLM know an overflow by OpenAI's words for it, and not by its code. */
function overflowMessage({ overflow, message, field = "prompt" }: StatorError): string {
  const opening = "This model's maximum context length is";
  if (!overflow) return `${opening} exceeded: ${message}`;
  const { promptTokens, contextLength, isLowerBound } = overflow;
  const fault = isLowerBound ? message : `your ${field} resulted in ${promptTokens} tokens, with no room for an answer`;
  return `${opening} ${contextLength} tokens. However, ${fault}. Please reduce the length of the ${field}.`;
}

import { CONTEXT_EXCEEDED, Code, type StatorError } from "../../common/stator-error.js";
import { RateLimited, statusOf } from "../../http/errors.js";

const OVERLOADED = 529;

const TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  408: "timeout_error",
  413: "request_too_large",
  429: "rate_limit_error",
  500: "api_error",
  503: "overloaded_error",
  504: "timeout_error",
  [OVERLOADED]: "overloaded_error",
};

/** Anthropic keeps 429 for a key's own limit, and has another status for a server that is full. */
export function errorStatus(error: StatorError): number {
  return error.code === Code.ResourceExhausted && !(error instanceof RateLimited) ? OVERLOADED : statusOf(error);
}

export function errorBody(error: StatorError, requestId: string): object {
  const type = TYPES[errorStatus(error)] ?? "invalid_request_error";
  return { type: "error", error: { type, message: messageOf(error) }, request_id: requestId };
}

/** Claude Code knows an overflow by these words, and reads from the two numbers how much it must drop. */
function messageOf({ reason, overflow, message }: StatorError): string {
  if (reason !== CONTEXT_EXCEEDED) return message;
  if (!overflow) return `prompt is too long: ${message}`;
  const { promptTokens, contextLength, isLowerBound } = overflow;
  // A prompt that just fills the context leaves no room for an answer.
  const sizes = `${promptTokens} tokens > ${Math.min(contextLength, promptTokens - 1)} maximum`;
  return `prompt is too long: ${sizes}${isLowerBound ? ` (${message})` : ""}`;
}

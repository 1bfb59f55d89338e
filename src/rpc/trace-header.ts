const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}(?=-|$)/;

/** The W3C trace context in a header or a field, or "" if there is none. A malformed one is to be ignored. */
export function toTraceparent(value: unknown): string {
  return (typeof value === "string" && TRACEPARENT.exec(value)?.[0]) || "";
}

export function traceHeaders(traceparent: string): Record<string, string> {
  return traceparent ? { traceparent } : {};
}

export function traceparentOf(headers: Headers): string {
  return toTraceparent(headers.get("traceparent"));
}

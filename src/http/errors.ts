import { Code, RATE_LIMITED, StatorError } from "../common/stator-error.js";

const STATUSES: Partial<Record<Code, number>> = {
  [Code.InvalidArgument]: 400,
  [Code.Unimplemented]: 400,
  [Code.Unauthenticated]: 401,
  [Code.PermissionDenied]: 403,
  [Code.NotFound]: 404,
  [Code.ResourceExhausted]: 429,
  [Code.Unavailable]: 503,
  [Code.DeadlineExceeded]: 504,
};

const HEADERS: Partial<Record<Code, Record<string, string>>> = {
  [Code.Unauthenticated]: { "www-authenticate": "Bearer" },
  [Code.ResourceExhausted]: { "retry-after": "1" },
  [Code.Unavailable]: { "retry-after": "1" },
  // SDKs retry a 500 unless told not to, and a request that lost several workers may be what crashes them.
  [Code.Aborted]: { "x-should-retry": "false" },
};

/** A bad request with a status that no gRPC code stands for. */
export class HttpError extends StatorError {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(Code.InvalidArgument, message);
  }
}

export class UploadTimedOut extends StatorError {
  constructor(message: string) {
    super(Code.DeadlineExceeded, message);
  }
}

export class RateLimited extends StatorError {
  constructor(limit: string, retryAfterSeconds: number) {
    const message = `this API key is at its limit of ${limit}; try again in ${retryAfterSeconds} s`;
    super(Code.ResourceExhausted, message, { reason: RATE_LIMITED, retryAfterSeconds });
  }
}

export function statusOf(error: StatorError): number {
  if (error instanceof UploadTimedOut) return 408;
  return error instanceof HttpError ? error.status : (STATUSES[error.code] ?? 500);
}

export function headersOf(error: StatorError): Record<string, string> | undefined {
  return error.retryAfterSeconds ? { "retry-after": String(error.retryAfterSeconds) } : HEADERS[error.code];
}

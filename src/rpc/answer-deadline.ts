import { setAwakeTimeout } from "../common/awake-timer.js";
import { Code, StatorError } from "../common/stator-error.js";

/**
 * Aborts a long-lived call unless its first response, or with `each` every response, comes in time.
 * Keepalive begins only once connected, and a frozen peer accepts a connection and then says nothing.
 */
export async function* withAnswerDeadline<Response>(
  responses: AsyncIterable<Response>,
  call: AbortController,
  timeoutMs: number,
  { each = false } = {},
): AsyncGenerator<Response> {
  const giveUp = (): void => call.abort(new StatorError(Code.Unavailable, `no answer within ${timeoutMs} ms`));
  let timer = setAwakeTimeout(giveUp, timeoutMs);
  try {
    for await (const response of responses) {
      timer.clear();
      yield response;
      if (each) timer = setAwakeTimeout(giveUp, timeoutMs);
    }
  } finally {
    timer.clear();
  }
}

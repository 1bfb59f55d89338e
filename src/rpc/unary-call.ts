import type { HandlerContext } from "@connectrpc/connect";
import { onAbort } from "../common/abort.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { ActiveRequest, ActiveRequests } from "./active-requests.js";
import { admit, claimantOf, PUBLIC_CALL, PUBLIC_CALLER } from "./admission.js";
import { toTraceparent, traceparentOf } from "./trace-header.js";

const CALL_ENDED = new StatorError(Code.Canceled, "the call has ended");

/** Runs a unary call within the limits that a Generate request has. The request's signal aborts however it ends. */
export async function runAdmitted<Result>(
  requests: ActiveRequests,
  start: Start | undefined,
  call: HandlerContext,
  work: (request: ActiveRequest) => Promise<Result>,
): Promise<Result> {
  const caller = call.values.get(PUBLIC_CALLER);
  const { connection, weight } = call.values.get(PUBLIC_CALL);
  if (start) start.traceparent = toTraceparent(start.traceparent) || traceparentOf(call.requestHeader);
  const starts = start ? [start] : [];
  let request: ActiveRequest;
  try {
    request = requests.open(claimantOf(caller, connection), start?.timeoutMs);
  } catch (error) {
    requests.onRefused?.(caller, starts, error);
    throw error;
  }
  const cleanUps = [onAbort(call.signal, () => request.end(CALL_ENDED)), caller.onAccessLost(request.end)];
  let isAdmitted = false;
  try {
    cleanUps.push(admit(starts, caller, request, weight));
    isAdmitted = true;
    return await work(request);
  } catch (error) {
    if (!isAdmitted) requests.onRefused?.(caller, starts, error);
    throw request.signal.reason ?? error;
  } finally {
    for (const cleanUp of cleanUps) cleanUp();
    request.end(CALL_ENDED);
  }
}

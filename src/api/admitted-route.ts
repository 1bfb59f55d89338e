import { discardBuffers } from "../common/discard-buffers.js";
import { pace } from "../common/pace.js";
import { Priority, type Start } from "../gen/stator/v1/generate_pb.js";
import { CLIENT_LEFT } from "../http/body-reader.js";
import { connectionOf, onClose } from "../http/connections.js";
import { type JsonBody, readJsonBody } from "../http/json.js";
import type { HttpRequest, HttpResponse, HttpRoute } from "../http/types.js";
import type { ActiveRequest, ActiveRequests } from "../rpc/active-requests.js";
import { admit, type Caller, claimantOf } from "../rpc/admission.js";
import { toTraceparent } from "../rpc/trace-header.js";
import type { ParsedRequest } from "./dialect.js";
import { priorityAskedBy } from "./service-tier.js";

type Admissible = Pick<ParsedRequest, "starts" | "extraWeight">;

/** What a request says in the same way in every dialect. Its starts have been given the same. */
type Envelope = Pick<Start, "requestId" | "traceparent" | "workerId" | "priority">;

export type Parse<Request> = (body: JsonBody, caller: Caller) => Request | Promise<Request>;
type Respond<Request> = (
  response: HttpResponse,
  request: Request,
  active: ActiveRequest,
  envelope: Envelope,
) => Promise<void>;

/** A route that reads a JSON body, admits the starts that `parse` makes of it, and has `answer` respond. */
export function admittedRoute<Request extends Admissible>(
  requests: ActiveRequests,
  parse: Parse<Request>,
  answer: Respond<Request>,
): HttpRoute {
  return admittedRouteOf(requests, (httpRequest, caller) => readRequest(httpRequest, parse, caller), answer);
}

export interface ReadBody<Request> {
  request: Request;
  /** About how many bytes of memory the request keeps. */
  weight: number;
  priority?: Priority;
  /** Large buffers that it alone holds. They are freed when it is refused or ends. */
  buffers?: Uint8Array[];
}

/** The same for a body of any kind. */
export function admittedRouteOf<Request extends Admissible>(
  requests: ActiveRequests,
  read: (httpRequest: HttpRequest, caller: Caller) => Promise<ReadBody<Request>>,
  answer: Respond<Request>,
): HttpRoute {
  return {
    method: "POST",
    async serve(httpRequest, response, { requestId, caller }) {
      let active: ActiveRequest;
      try {
        active = requests.open(claimantOf(caller, connectionOf(httpRequest)));
      } catch (error) {
        requests.onRefused?.(caller, [], error, requestId);
        throw error;
      }
      // It counts until its last byte has left, so that a drain cuts no response short.
      let answered = false;
      onClose(httpRequest, response, () => active.end(answered ? undefined : CLIENT_LEFT));
      let release: (() => void) | undefined;
      let isAdmitted = false;
      const stopListening = caller.onAccessLost((reason) => active.end(reason));
      let body: ReadBody<Request> | undefined;
      try {
        // It counts against its key while its body arrives, which bounds the uploads of one key.
        release = caller.hold(1);
        body = await read(httpRequest, caller);
        const { request, weight, priority = Priority.UNSPECIFIED } = body;
        active.signal.throwIfAborted();
        const traceparent = toTraceparent(httpRequest.headers.traceparent);
        const workerId = String(httpRequest.headers["x-stator-worker"] ?? "");
        const envelope = { requestId, traceparent, workerId, priority };
        for (const start of request.starts)
          Object.assign(start, envelope, start.workerId && { workerId: start.workerId });
        release();
        release = admit(request.starts, caller, active, weight);
        // The gateway's own checks come next, and read the JSON within its strings.
        await pace(weight / 100);
        isAdmitted = true;
        await answer(response, request, active, envelope);
      } catch (error) {
        if (!isAdmitted) requests.onRefused?.(caller, body?.request.starts ?? [], error, requestId);
        throw error;
      } finally {
        release?.();
        stopListening();
        if (body?.buffers) discardBuffers(body.buffers);
      }
      answered = true;
    },
  };
}

/** A function of its own, so that the body is not kept for as long as the answer runs. */
async function readRequest<Request extends Admissible>(
  httpRequest: HttpRequest,
  parse: Parse<Request>,
  caller: Caller,
): Promise<ReadBody<Request>> {
  const body = await readJsonBody(httpRequest);
  const request = await parse(body, caller);
  return { request, weight: body.weight + (request.extraWeight ?? 0), priority: priorityAskedBy(body.value) };
}

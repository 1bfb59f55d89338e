import { pace } from "../common/pace.js";
import { CLIENT_LEFT } from "../http/body-reader.js";
import { connectionOf, onClose } from "../http/connections.js";
import { type JsonBody, readJsonBody } from "../http/json.js";
import type { HttpRequest, HttpRoute } from "../http/types.js";
import { admit, type Caller, claimantOf } from "../rpc/admission.js";
import { toTraceparent } from "../rpc/trace-header.js";
import type { Backend, ParsedRequest } from "./dialect.js";
import { sendAnswer } from "./send-answer.js";

type Parse = (body: JsonBody, caller: Caller) => ParsedRequest;

/** A route that reads a JSON body, admits what `parse` makes of it, and sends the answer. */
export function generateRoute({ generate, requests }: Backend, parse: Parse): HttpRoute {
  return {
    method: "POST",
    async serve(httpRequest, response, { requestId, caller }) {
      const active = requests.open(claimantOf(caller, connectionOf(httpRequest)));
      // It counts until its last byte has left, so that a drain cuts no response short.
      let answered = false;
      onClose(httpRequest, response, () => active.end(answered ? undefined : CLIENT_LEFT));
      // It counts against its key while its body arrives, which bounds the uploads of one key.
      let release = caller.hold(1);
      const stopListening = caller.onAccessLost((reason) => active.end(reason));
      try {
        const { request, weight } = await readRequest(httpRequest, parse, caller);
        active.signal.throwIfAborted();
        for (const start of request.starts) {
          start.requestId = requestId;
          start.traceparent = toTraceparent(httpRequest.headers.traceparent);
          start.workerId ||= String(httpRequest.headers["x-stator-worker"] ?? "");
        }
        release();
        release = admit(request.starts, caller, active, weight);
        // The gateway's own checks come next, and read the JSON within its strings.
        await pace(weight / 100);
        await sendAnswer(response, request, generate, active);
      } finally {
        release();
        stopListening();
      }
      answered = true;
    },
  };
}

/** A function of its own, so that the body is not kept for as long as the answer runs. */
async function readRequest(
  httpRequest: HttpRequest,
  parse: Parse,
  caller: Caller,
): Promise<{ request: ParsedRequest; weight: number }> {
  const body = await readJsonBody(httpRequest);
  return { request: parse(body, caller), weight: body.weight };
}

import { MAX_JSON_DEPTH } from "../common/json.js";
import { CLIENT_LEFT, type JsonBody, readJsonBody } from "../http/json.js";
import type { HttpRequest, HttpResponse, HttpRoute } from "../http/types.js";
import { admit } from "../rpc/admission.js";
import { toTraceparent } from "../rpc/trace-header.js";
import type { Backend, ParsedRequest } from "./dialect.js";
import { sendAnswer } from "./send-answer.js";

/** A route that reads a JSON body, admits what `parse` makes of it, and sends the answer. */
export function generateRoute({ generate, requests }: Backend, parse: (body: JsonBody) => ParsedRequest): HttpRoute {
  return {
    method: "POST",
    async serve(httpRequest, response, { requestId, caller }) {
      const active = requests.begin();
      // It counts until its last byte has left, so that a drain cuts no response short.
      let answered = false;
      onClose(httpRequest, response, () => active.end(answered ? undefined : CLIENT_LEFT));
      // It counts against its key while its body arrives, or slow uploads of one key could fill the gateway.
      let release = caller.hold(1);
      const stopListening = caller.onAccessLost((reason) => active.end(reason));
      try {
        const request = parse(await readJsonBody(httpRequest, MAX_JSON_DEPTH));
        active.signal.throwIfAborted();
        for (const start of request.starts) {
          start.requestId = requestId;
          start.traceparent = toTraceparent(httpRequest.headers.traceparent);
          start.workerId ||= String(httpRequest.headers["x-stator-worker"] ?? "");
        }
        release();
        release = admit(request.starts, caller, requests);
        await sendAnswer(response, request, generate, active.signal);
      } finally {
        release();
        stopListening();
      }
      answered = true;
    },
  };
}

function onClose({ socket }: HttpRequest, response: HttpResponse, listener: () => void): void {
  response.once("close", listener);
  // A pipelined response has no socket until its turn, and is not closed with the connection.
  if (response.socket) return;
  socket.setMaxListeners(0).once("close", listener);
  response.once("close", () => socket.off("close", listener));
}

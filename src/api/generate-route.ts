import type { Socket } from "node:net";
import { MAX_JSON_DEPTH } from "../common/json.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import { readJsonBody } from "../http/json.js";
import { getJson } from "../http/router.js";
import type { HttpRoute, HttpRoutes } from "../http/types.js";
import type { ActiveRequest, ActiveRequests } from "../rpc/active-requests.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { toTraceparent } from "../rpc/trace-header.js";
import { CHAT, COMPLETIONS, type CompletionRoute } from "./openai/response-shapes.js";
import { sendWhole } from "./openai/send-whole.js";
import { runChoices } from "./run-choices.js";
import { sendStream } from "./send-answer.js";

/** What the OpenAI routes need of a gateway. */
export interface OpenAiBackend {
  generate: GenerateHandler;
  requests: ActiveRequests;
  models(): { name: string; contextLength: number }[];
}

const CLIENT_LEFT = new StatorError(Code.Canceled, "the client left");

export function openAiRoutes(backend: OpenAiBackend): HttpRoutes {
  const created = Math.floor(Date.now() / 1000);
  const models = (): { id: string }[] =>
    backend.models().map(({ name, contextLength }) => ({
      id: name,
      object: "model",
      created,
      owned_by: "stator",
      max_model_len: contextLength || null,
    }));
  return {
    "/v1/chat/completions": completionRoute(backend, CHAT),
    "/v1/completions": completionRoute(backend, COMPLETIONS),
    "/v1/models": getJson(() => ({ object: "list", data: models() })),
    "/v1/models/": getJson((name) => findModel(models(), name)),
  };
}

function completionRoute(backend: OpenAiBackend, route: CompletionRoute): HttpRoute {
  return {
    method: "POST",
    async serve(httpRequest, response, { requestId, caller }) {
      const active = backend.requests.begin();
      // It counts until its last byte has left, so that a drain cuts no response short.
      let answered = false;
      response.once("close", () => active.end(answered ? undefined : CLIENT_LEFT));
      // A pipelined response has no socket until its turn, and is not closed with the connection.
      if (!response.socket)
        response.once(
          "close",
          onClose(httpRequest.socket, () => active.end(CLIENT_LEFT)),
        );
      // It is open while its body arrives, or slow uploads of one key could fill the gateway.
      let release = caller.hold(1);
      const ignoreBarring = caller.onBarred((reason) => active.end(reason));
      const { signal } = active;
      const otherChoices: ActiveRequest[] = [];
      try {
        const request = route.parse(await readJsonBody(httpRequest, MAX_JSON_DEPTH));
        signal.throwIfAborted();
        for (const start of request.starts) {
          start.requestId = requestId;
          start.traceparent = toTraceparent(httpRequest.headers.traceparent);
          start.workerId ||= String(httpRequest.headers["x-stator-worker"] ?? "");
          start.cacheSalt = caller.cacheSalt(start.cacheSalt);
        }
        release();
        release = caller.hold(request.starts.length);
        while (otherChoices.length < request.starts.length - 1) otherChoices.push(backend.requests.begin());
        caller.charge(request.starts.length);
        const outputs = runChoices(backend.generate, request.starts, signal);
        await (request.stream ? sendStream : sendWhole)(response, { route, request, outputs, signal });
      } finally {
        release();
        ignoreBarring();
        for (const choice of otherChoices) choice.end();
      }
      answered = true;
    },
  };
}

/** Returns the way to stop listening. */
function onClose(socket: Socket, listener: () => void): () => void {
  socket.setMaxListeners(0).once("close", listener);
  return () => socket.off("close", listener);
}

function findModel(models: readonly { id: string }[], name: string): object {
  const model = models.find(({ id }) => [id, encodeURI(id), encodeURIComponent(id)].includes(name));
  if (model) return model;
  const known = models.map(({ id }) => quote(id)).join(", ") || "none";
  const message = `the model ${quote(name)} is not served; the models are ${known}`;
  throw new StatorError(Code.NotFound, message, { field: "model" });
}

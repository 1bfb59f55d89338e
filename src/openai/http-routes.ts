import { randomUUID } from "node:crypto";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { ActiveRequests } from "../rpc/active-requests.js";
import type { GenerateHandler } from "../rpc/generate-types.js";
import { readJson, sendJson } from "../rpc/http-json.js";
import type { HttpHandler, HttpRequest, HttpResponse } from "../rpc/http-types.js";
import { sendError } from "./errors.js";
import { CHAT, COMPLETIONS, type CompletionRoute } from "./response-shapes.js";
import { sendStream, sendWhole } from "./send-completion.js";

/** What the HTTP routes need of a gateway. */
export interface HttpBackend {
  generate: GenerateHandler;
  requests: ActiveRequests;
  models(): { name: string; contextLength: number }[];
  health(): { ready: boolean; details: object };
  mesh(): Promise<object>;
}

interface Route {
  method: "GET" | "POST";
  serve(request: HttpRequest, response: HttpResponse, requestId: string): Promise<void> | void;
}

const CLIENT_LEFT = new StatorError(Code.Canceled, "the client left");
const MODEL_PATH = "/v1/models/";

/** The OpenAI routes, and the health and state routes beside them. */
export function createHttpHandler(backend: HttpBackend): HttpHandler {
  const created = Math.floor(Date.now() / 1000);
  const models = (): { id: string }[] =>
    backend.models().map(({ name, contextLength }) => ({
      id: name,
      object: "model",
      created,
      owned_by: "stator",
      max_model_len: contextLength || null,
    }));
  const get = (body: () => unknown): Route => ({
    method: "GET",
    serve: async (_, response) => sendJson(response, 200, await body()),
  });
  const post = (route: CompletionRoute): Route => ({
    method: "POST",
    serve: (request, response, requestId) => complete(backend, route, request, response, requestId),
  });
  const health: Route["serve"] = (_, response) => {
    const { ready, details } = backend.health();
    sendJson(response, ready ? 200 : 503, details);
  };
  const routes = new Map<string, Route>([
    ["/v1/chat/completions", post(CHAT)],
    ["/v1/completions", post(COMPLETIONS)],
    ["/v1/models", get(() => ({ object: "list", data: models() }))],
    ["/v1/mesh", get(() => backend.mesh())],
    ["/health", { method: "GET", serve: health }],
    ["/live", get(() => ({ status: "live" }))],
  ]);

  return async (request, response) => {
    const requestId = requestIdOf(request);
    response.setHeader("x-request-id", requestId);
    // Base URLs come with and without a trailing slash.
    const path = (request.url ?? "")
      .split("?", 1)[0]!
      .replace(/\/{2,}/g, "/")
      .replace(/(?<=.)\/$/, "");
    const route = path.startsWith(MODEL_PATH)
      ? get(() => findModel(models(), path.slice(MODEL_PATH.length)))
      : routes.get(path);
    try {
      if (!route)
        refuse(response, 404, `there is no route ${quote(path)}; the routes are ${[...routes.keys()].join(", ")}`);
      else if (route.method !== (request.method === "HEAD" ? "GET" : request.method)) {
        refuse(response, 405, `this route takes ${route.method}, got ${request.method}`, { allow: route.method });
      } else await route.serve(request, response, requestId);
    } catch (error) {
      if (response.headersSent) response.destroy();
      else sendError(response, error);
    }
  };
}

async function complete(
  backend: HttpBackend,
  route: CompletionRoute,
  httpRequest: HttpRequest,
  response: HttpResponse,
  requestId: string,
): Promise<void> {
  const active = backend.requests.begin();
  // It counts until its last byte has left, so that a drain cuts no response short.
  let answered = false;
  response.once("close", () => active.end(answered ? undefined : CLIENT_LEFT));
  const request = route.parse(await readJson(httpRequest));
  request.start.requestId = requestId;
  const { signal } = active;
  const completion = { route, request, signal, outputs: backend.generate(request.start, { signal }) };
  await (request.stream ? sendStream : sendWhole)(response, completion);
  answered = true;
}

/** A client's own id is kept if it is safe to put in a header and a log. */
function requestIdOf({ headers }: HttpRequest): string {
  const given = headers["x-request-id"];
  return typeof given === "string" && /^[\w.:-]{1,128}$/.test(given) ? given : randomUUID();
}

function findModel(models: readonly { id: string }[], name: string): object {
  const model = models.find(({ id }) => [id, encodeURI(id), encodeURIComponent(id)].includes(name));
  if (model) return model;
  const message = `the model ${quote(name)} is not served; the models are ${models.map(({ id }) => quote(id)).join(", ") || "none"}`;
  throw new StatorError(Code.NotFound, message, { field: "model" });
}

function refuse(response: HttpResponse, status: number, message: string, headers?: Record<string, string>): void {
  sendJson(response, status, { error: { message, type: "invalid_request_error", param: null, code: null } }, headers);
}

import { randomUUID } from "node:crypto";
import { quote, StatorError } from "../common/stator-error.js";
import { ANYONE, type Caller } from "../rpc/admission.js";
import type { Logger } from "../telemetry/logger.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import { HttpError, headersOf, statusOf } from "./errors.js";
import { sendJson } from "./json.js";
import type { ErrorBody, Guard, HttpHandler, HttpRequest, HttpRoute, HttpRoutes } from "./types.js";

export function createHttpRouter(routes: HttpRoutes, errorBody: ErrorBody, logger: Logger, guard?: Guard): HttpHandler {
  const paths = Object.keys(routes);
  const isFolder = (path: string): boolean => path.length > 1 && path.endsWith("/");
  const folders = paths.filter(isFolder);
  const routesAt = new Map(paths.map((path) => [path, [routes[path]!].flat()]));
  return async (request, response) => {
    const requestId = requestIdOf(request);
    response.setHeader("x-request-id", requestId);
    const path = pathOf(request);
    const match = path in routes ? path : (folders.find((folder) => path.startsWith(folder)) ?? "");
    const offered = routesAt.get(match) ?? [];
    const method = request.method === "HEAD" ? "GET" : request.method;
    const route = chooseRoute(offered, method, request);
    if (route?.requestIdHeader) response.setHeader(route.requestIdHeader, requestId);
    try {
      // The guard comes first, so that a caller without a key does not learn which routes there are.
      const caller = guard?.(request, route?.access) ?? ANYONE;
      if (!route) {
        const known = paths.filter((other) => !isFolder(other)).join(", ");
        throw new HttpError(404, `there is no route ${quote(path)}; the routes are ${known}`);
      }
      if (route.method !== method) {
        const allowed = [...new Set(offered.map((other) => other.method))];
        response.setHeader("allow", allowed.join(", "));
        throw new HttpError(405, `this route takes ${allowed.join(" or ")}, got ${request.method}`);
      }
      if (route.access === "operator") {
        // Mesh state may be a stream that never ends, so it is cut off if the key loses its access.
        const stopListening = caller.onAccessLost(() => response.destroy(), route.access);
        response.once("close", stopListening);
      }
      await route.serve(request, response, { requestId, rest: path.slice(match.length), caller });
    } catch (cause) {
      logUnexpected(logger, cause, { requestId, route: match });
      const error = StatorError.from(cause);
      const body = (route?.errorBody ?? errorBody)(error, requestId);
      const status = (route?.errorStatus ?? statusOf)(error);
      if (!response.headersSent) sendJson(response, status, body, headersOf(error));
      else if (!response.writableEnded) response.destroy();
    }
  };
}

/** If none takes the method, any of them is returned, so that the refusal has the path's access and error body. */
function chooseRoute(offered: HttpRoute[], method: string | undefined, request: HttpRequest): HttpRoute | undefined {
  if (offered.length < 2) return offered[0];
  const able = offered.filter((route) => route.method === method);
  return able.find(({ claims }) => claims?.(request)) ?? able[0] ?? offered[0];
}

/** Gives every route these settings, unless it has its own. */
export function withDefaults(routes: HttpRoutes, defaults: Partial<HttpRoute>): Record<string, HttpRoute[]> {
  const entries = Object.entries(routes);
  return Object.fromEntries(
    entries.map(([path, own]) => [path, [own].flat().map((route) => ({ ...defaults, ...route }))]),
  );
}

export function getJson(body: (rest: string, caller: Caller) => unknown): HttpRoute {
  return {
    method: "GET",
    serve: async (_, response, { rest, caller }) => sendJson(response, 200, await body(rest, caller)),
  };
}

/** Base URLs come with and without a trailing slash. */
function pathOf({ url = "" }: HttpRequest): string {
  return `/${url.split("?", 1)[0]!.split("/").filter(Boolean).join("/")}`;
}

/** A client's own id is kept if it is safe to put in a header and a log. */
function requestIdOf({ headers }: HttpRequest): string {
  const given = headers["x-request-id"];
  return typeof given === "string" && /^[\w.:-]{1,128}$/.test(given) ? given : randomUUID();
}

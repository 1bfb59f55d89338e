import { randomUUID } from "node:crypto";
import { quote } from "../common/stator-error.js";
import { type Guard, NO_GUARD } from "../rpc/admission.js";
import { sendError } from "./errors.js";
import { sendJson } from "./json.js";
import type { HttpHandler, HttpRequest, HttpResponse, HttpRoute, HttpRoutes } from "./types.js";

export function createHttpRouter(routes: HttpRoutes, guard: Guard = NO_GUARD): HttpHandler {
  const paths = Object.keys(routes);
  const isFolder = (path: string): boolean => path.length > 1 && path.endsWith("/");
  return async (request, response) => {
    const requestId = requestIdOf(request);
    response.setHeader("x-request-id", requestId);
    const path = pathOf(request);
    const match = paths.find((known) => (isFolder(known) ? path.startsWith(known) : path === known));
    try {
      // A stranger does not learn which routes there are.
      const access = match === undefined ? undefined : routes[match]!.access;
      const caller = guard(request, access);
      // Mesh state may be a stream that never ends.
      if (access === "operator")
        response.once(
          "close",
          caller.onBarred(() => response.destroy(), access),
        );
      if (match === undefined) {
        const known = paths.filter((other) => !isFolder(other)).join(", ");
        return refuse(response, 404, `there is no route ${quote(path)}; the routes are ${known}`);
      }
      const { method, serve } = routes[match]!;
      if (method !== (request.method === "HEAD" ? "GET" : request.method)) {
        return refuse(response, 405, `this route takes ${method}, got ${request.method}`, { allow: method });
      }
      await serve(request, response, { requestId, rest: path.slice(match.length), caller });
    } catch (error) {
      if (response.headersSent) response.destroy();
      else sendError(response, error);
    }
  };
}

export function getJson(body: (rest: string) => unknown): HttpRoute {
  return { method: "GET", serve: async (_, response, { rest }) => sendJson(response, 200, await body(rest)) };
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

function refuse(response: HttpResponse, status: number, message: string, headers?: Record<string, string>): void {
  sendJson(response, status, { error: { message, type: "invalid_request_error", param: null, code: null } }, headers);
}

import { cors } from "@connectrpc/connect";
import { FIELD_TRAILER, REASON_TRAILER } from "../rpc/grpc-codec.js";
import type { HttpRequest, HttpResponse } from "./types.js";

const OWN_HEADERS = [
  "x-request-id",
  "request-id",
  "x-stator-worker",
  "x-stator-route",
  "x-stator-ignored",
  "retry-after",
  "x-should-retry",
  REASON_TRAILER,
  FIELD_TRAILER,
];
const EXPOSED_HEADERS = [...cors.exposedHeaders, ...OWN_HEADERS].join(", ");
const ALLOWED_METHODS = [...cors.allowedMethods, "DELETE"].join(", ");
/** The longest that Chromium keeps a preflight's answer. */
const PREFLIGHT_SECONDS = "7200";

/** Adds the headers that let a page read the response. Returns true if it has answered the request itself. */
export type CorsPolicy = (request: HttpRequest, response: HttpResponse) => boolean;

/** `origins` may hold "*", for all. */
export function createCorsPolicy(origins: readonly string[]): CorsPolicy {
  const allowed = new Set(origins.map((origin) => origin.trim().toLowerCase().replace(/\/$/, "")));
  return ({ method, headers }, response) => {
    response.setHeader("vary", "origin");
    const { origin } = headers;
    if (origin === undefined || !(allowed.has("*") || allowed.has(origin))) return false;
    response.setHeader("access-control-allow-origin", allowed.has("*") ? "*" : origin);
    if (method !== "OPTIONS" || headers["access-control-request-method"] === undefined) {
      response.setHeader("access-control-expose-headers", EXPOSED_HEADERS);
      return false;
    }
    response.writeHead(204, {
      "access-control-allow-methods": ALLOWED_METHODS,
      // Every SDK has headers of its own, and "*" would not cover Authorization.
      "access-control-allow-headers": headers["access-control-request-headers"] ?? "content-type",
      "access-control-max-age": PREFLIGHT_SECONDS,
    });
    response.end();
    return true;
  };
}

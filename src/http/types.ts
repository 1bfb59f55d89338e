import type { IncomingMessage, ServerResponse } from "node:http";
import type { StatorError } from "../common/stator-error.js";
import type { Access, Caller } from "../rpc/admission.js";

/** HTTP/2's compatibility classes have the same shape, as far as Stator uses it. */
export type HttpRequest = IncomingMessage;
export type HttpResponse = ServerResponse;
export type HttpHandler = (request: HttpRequest, response: HttpResponse) => void;

/** Identifies the caller from the headers alone. Throws if it lacks the access. */
export type Guard = (request: HttpRequest, access: Access | undefined) => Caller;

/** Makes the JSON body of an error response. */
export type ErrorBody = (error: StatorError, requestId: string) => object;

export interface RouteContext {
  requestId: string;
  rest: string;
  caller: Caller;
}

export interface HttpRoute {
  method: "GET" | "POST" | "DELETE";
  /** Whether a request is meant for this route rather than for another with the same path and method. */
  claims?: ((request: HttpRequest) => boolean) | undefined;
  access?: Access;
  /** In place of the router's. */
  errorBody?: ErrorBody;
  /** In place of `statusOf`. */
  errorStatus?(error: StatorError): number;
  /** Another header to send the request's id in, beside x-request-id. */
  requestIdHeader?: string;
  /** Whatever it throws is sent as an error. A route that ends in "/" also takes what is below it, as `rest`. */
  serve(request: HttpRequest, response: HttpResponse, context: RouteContext): Promise<void> | void;
}

/** By path. A path has several routes if it takes several methods, or if dialects share it. */
export type HttpRoutes = Record<string, HttpRoute | HttpRoute[]>;

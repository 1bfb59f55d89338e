import type { IncomingMessage, ServerResponse } from "node:http";

/** HTTP/2's compatibility classes have the same shape, as far as Stator uses it. */
export type HttpRequest = IncomingMessage;
export type HttpResponse = ServerResponse;
export type HttpHandler = (request: HttpRequest, response: HttpResponse) => void;

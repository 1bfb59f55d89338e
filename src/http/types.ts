import type { IncomingMessage, ServerResponse } from "node:http";
import type { Caller } from "../rpc/admission.js";

/** HTTP/2's compatibility classes have the same shape, as far as Stator uses it. */
export type HttpRequest = IncomingMessage;
export type HttpResponse = ServerResponse;
export type HttpHandler = (request: HttpRequest, response: HttpResponse) => void;

/** Who may call where keys are set: anyone, or only a key that may see mesh state. Unmarked means any key. */
export type Access = "open" | "operator";

export interface HttpRoute {
  method: "GET" | "POST";
  access?: Access;
  /** Whatever it throws is sent as an error. A route that ends in "/" also takes what is below it, as `rest`. */
  serve(
    request: HttpRequest,
    response: HttpResponse,
    context: { requestId: string; rest: string; caller: Caller },
  ): Promise<void> | void;
}

export type HttpRoutes = Record<string, HttpRoute>;

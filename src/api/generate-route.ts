import type { HttpRoute } from "../http/types.js";
import { admittedRoute, type Parse } from "./admitted-route.js";
import type { Backend, ParsedRequest } from "./dialect.js";
import { sendAnswer } from "./send-answer.js";

/** A route that generates what `parse` makes of its body, and sends the answer. */
export function generateRoute({ generate, requests }: Backend, parse: Parse<ParsedRequest>): HttpRoute {
  return admittedRoute(requests, parse, (response, request, active) => sendAnswer(response, request, generate, active));
}

import type { Start } from "../gen/stator/v1/generate_pb.js";
import { sendJson } from "../http/json.js";
import type { HttpRoute } from "../http/types.js";
import type { Tokenized } from "../rpc/models.js";
import { admittedRoute, type Parse } from "./admitted-route.js";
import type { Backend, ParsedRequest } from "./dialect.js";
import { type FieldNames, renameField } from "./field-names.js";

/** What a dialect makes of the body of a request to count tokens. */
export interface ParsedCount extends Pick<ParsedRequest, "extraWeight"> {
  start: Start;
  /** Called only if the request fails. */
  fieldNames(choice: number): FieldNames;
  /** The JSON body of the response. */
  respond(tokenized: Tokenized): object;
}

/** A route that tokenizes what `parse` makes of its body. It is admitted as a request that generates is. */
export function countRoute(backend: Backend, parse: Parse<ParsedCount>): HttpRoute {
  return admittedRoute(
    backend.requests,
    (body, caller) => {
      const count = parse(body, caller);
      return { starts: [count.start], extraWeight: count.extraWeight ?? 0, count };
    },
    async (response, { count }, { signal }) => {
      const tokenized = await backend.tokenize(count.start, signal).catch((error) => {
        throw signal.aborted ? signal.reason : renameField(error, count.fieldNames(0));
      });
      sendJson(response, 200, count.respond(tokenized));
    },
  );
}

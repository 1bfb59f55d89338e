import type { Start } from "../gen/stator/v1/generate_pb.js";
import { sendJsonText } from "../http/json.js";
import type { HttpRoute } from "../http/types.js";
import type { ActiveRequest, ActiveRequests } from "../rpc/active-requests.js";
import type { Tokenized, TokenizeOptions } from "../rpc/models.js";
import { admittedRoute, type Parse } from "./admitted-route.js";
import type { Backend, ParsedRequest } from "./dialect.js";
import { type FieldNames, renameField } from "./field-names.js";

interface ParsedStart extends Pick<ParsedRequest, "extraWeight"> {
  start: Start;
  /** Called only if the request fails. */
  fieldNames(choice: number): FieldNames;
}

/** What a dialect makes of the body of a request to count tokens. */
export interface ParsedCount extends ParsedStart, TokenizeOptions {
  /** The JSON body of the response. */
  respond(tokenized: Tokenized): object;
}

/** A route that tokenizes what `parse` makes of its body. */
export function countRoute(backend: Backend, parse: Parse<ParsedCount>): HttpRoute {
  return unaryRoute(backend.requests, parse, async (count, { signal, caller }) =>
    count.respond(await backend.tokenize(count.start, signal, { withStrings: count.withStrings, caller })),
  );
}

/** A route that generates nothing and gives one JSON body. It is admitted as a request that generates is. */
export function unaryRoute<Parsed extends ParsedStart>(
  requests: ActiveRequests,
  parse: Parse<Parsed>,
  answer: (parsed: Parsed, active: ActiveRequest) => Promise<object>,
): HttpRoute {
  return admittedRoute(
    requests,
    async (body, caller) => {
      const parsed = await parse(body, caller);
      return { starts: [parsed.start], extraWeight: parsed.extraWeight ?? 0, parsed };
    },
    async (response, { parsed }, active) => {
      const { signal, take } = active;
      const body = await answer(parsed, active).catch((error) => {
        throw signal.aborted ? signal.reason : renameField(error, parsed.fieldNames(0));
      });
      const json = JSON.stringify(body);
      // It stays in memory for as long as its client takes to read it.
      take(0, Buffer.byteLength(json));
      sendJsonText(response, 200, json);
    },
  );
}

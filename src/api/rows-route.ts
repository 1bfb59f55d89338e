import type { JsonBody } from "../http/json.js";
import type { HttpRoute } from "../http/types.js";
import type { RowsRequest } from "../request/embed-rules.js";
import type { Rows } from "../rpc/embed/rows.js";
import { routeHeaders } from "../rpc/generate/types.js";
import { admittedRoute } from "./admitted-route.js";
import type { Backend } from "./dialect.js";
import { type FieldNames, renameField } from "./field-names.js";
import { sendWhenDone } from "./whole-sender.js";

/** The matrix, and the piece of text that is being written from it. */
const COPIES = 2;

/** What a dialect makes of the body of a request to embed or rerank. */
export interface ParsedRows {
  request: RowsRequest;
  fieldNames: FieldNames;
  /** Sent with the response. */
  headers?: Record<string, string> | undefined;
  /** The body as JSON, in pieces that are each made when they are asked for. */
  respond(rows: Rows): Iterable<string>;
}

/** A route over EmbedService. It is admitted as one request, however many inputs it has. */
export function rowsRoute(backend: Backend, parse: (body: JsonBody) => ParsedRows): HttpRoute {
  return admittedRoute(
    backend.requests,
    (body) => ({ ...parse(body), starts: [] }),
    (response, { request, fieldNames, headers, respond }, active, { traceparent, ...names }) =>
      sendWhenDone(response, active, async () => {
        const { signal, caller, take } = active;
        const context = { signal, caller, traceparent, reserve: (bytes: number) => take(0, COPIES * bytes) };
        const rows = await backend.computeRows(Object.assign(request, names), context).catch((error) => {
          throw renameField(error, fieldNames);
        });
        return { headers: { ...routeHeaders(rows.routes[0]), ...headers }, body: respond(rows) };
      }),
  );
}

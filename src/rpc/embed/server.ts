import { randomUUID } from "node:crypto";
import type { HandlerContext } from "@connectrpc/connect";
import { pace } from "../../common/pace.js";
import { EmbedService } from "../../gen/stator/v1/embed_pb.js";
import { isRerank, type RowsRequest } from "../../request/embed-rules.js";
import { checkCount, MAX_REQUEST_ID_LENGTH } from "../../request/request-limits.js";
import type { ActiveRequests } from "../active-requests.js";
import type { Caller } from "../admission.js";
import { routeHeaders } from "../generate/types.js";
import { bind, type ServiceBinding } from "../service-binding.js";
import { traceparentOf } from "../trace-header.js";
import { runAdmitted } from "../unary-call.js";
import { bytesOf, type Rows, rankDocuments, rowAt, rowCount, shapeVectors } from "./rows.js";

/** How many times its own size a matrix takes until it has been sent. */
const COPIES = { packed: 3, unpacked: 10 };

export interface RowsContext {
  /** Aborts when the client leaves, at its deadline, and at the drain deadline. */
  signal: AbortSignal;
  traceparent: string;
  caller?: Caller | undefined;
  /** Counts the bytes of the result against the server's memory, before any work is done. Throws if there is no room. */
  reserve(bytes: number): void;
}

/** Gives a whole row for every input. Its caller applies `dimensions`, `normalize` and `top_n`. */
export type RowsHandler = (request: RowsRequest, context: RowsContext) => Promise<Rows>;

/** Serves EmbedService, for a gateway or a worker. `requests` is asked for at each call. */
export function embedBinding(computeRows: RowsHandler, requests: () => ActiveRequests): ServiceBinding {
  function serve<Response>(
    request: RowsRequest,
    call: HandlerContext,
    respond: (rows: Rows) => Promise<Response>,
  ): Promise<Response> {
    checkCount("request_id", request.requestId.length, MAX_REQUEST_ID_LENGTH, "characters");
    request.requestId ||= randomUUID();
    const copies = isRerank(request) || request.packed ? COPIES.packed : COPIES.unpacked;
    return runAdmitted(requests(), undefined, call, async ({ signal, caller, take }) => {
      const traceparent = traceparentOf(call.requestHeader);
      const rows = await computeRows(request, {
        signal,
        caller,
        traceparent,
        reserve: (bytes) => take(0, copies * bytes),
      });
      const headers = { "x-request-id": encodeURIComponent(request.requestId), ...routeHeaders(rows.routes[0]) };
      for (const [name, value] of Object.entries(headers)) call.responseHeader.set(name, value);
      return respond(rows);
    });
  }

  return bind(EmbedService, {
    embed: (request, call) =>
      serve(request, call, async (whole) => {
        // Serialising the response comes next.
        await pace(whole.values.length / (request.packed ? 200 : 5));
        const rows = shapeVectors(request, whole);
        const facts = { dimensions: rows.width, promptTokens: rows.promptTokens, routes: rows.routes };
        if (request.packed) return { ...facts, packed: bytesOf(rows.values) };
        const embeddings = Array.from({ length: rowCount(rows) }, (_, at) => ({ values: Array.from(rowAt(rows, at)) }));
        return { ...facts, embeddings };
      }),
    rerank: (request, call) =>
      serve(request, call, async (rows) => ({
        results: rankDocuments(request, rows),
        promptTokens: rows.promptTokens,
        routes: rows.routes,
      })),
  });
}

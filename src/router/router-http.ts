import { create, type DescMessage, fromJson, type JsonValue, type MessageShape, toJson } from "@bufbuild/protobuf";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import {
  FindBestWorkerRequestSchema,
  FindBestWorkerResponseSchema,
  UpdateBookingRequestSchema,
} from "../gen/stator/v1/router_pb.js";
import { readJsonBody, sendJson } from "../http/json.js";
import type { HttpRequest, HttpRoute } from "../http/types.js";
import type { RouterServer } from "./router-server.js";

/** RouterService as plain JSON, for front ends that have no gRPC. */
export function routerRoutes(server: RouterServer): Record<string, HttpRoute> {
  return {
    "/v1/find_best_worker": {
      method: "POST",
      async serve(request, response) {
        const found = create(
          FindBestWorkerResponseSchema,
          await server.findBestWorker(await read(request, FindBestWorkerRequestSchema)),
        );
        sendJson(
          response,
          200,
          toJson(FindBestWorkerResponseSchema, found, { useProtoFieldName: true, alwaysEmitImplicit: true }),
        );
      },
    },
    "/v1/update_booking": {
      method: "POST",
      serve: async (request, response) =>
        sendJson(response, 200, server.updateBooking(await read(request, UpdateBookingRequestSchema))),
    },
  };
}

async function read<Schema extends DescMessage>(request: HttpRequest, schema: Schema): Promise<MessageShape<Schema>> {
  const body = (await readJsonBody(request)).value as { block_hashes?: unknown; blockHashes?: unknown } | null;
  // Parsing has rounded such a number already, and it would silently match nothing.
  const rounded = [body?.block_hashes ?? body?.blockHashes]
    .flat()
    .find((hash) => typeof hash === "number" && !Number.isSafeInteger(hash));
  if (rounded !== undefined)
    throw invalid("block_hashes", "must be decimal strings, as a JSON number cannot hold 64 bits", rounded);
  try {
    return fromJson(schema, body as JsonValue);
  } catch (error) {
    throw StatorError.from(error, Code.InvalidArgument);
  }
}

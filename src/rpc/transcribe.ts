import { randomUUID } from "node:crypto";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { Mailbox } from "../common/mailbox.js";
import type { RouteSchema } from "../gen/stator/v1/generate_pb.js";
import { type TranscribeRequest, type TranscribeResponse, TranscribeService } from "../gen/stator/v1/transcribe_pb.js";
import { checkCount, MAX_REQUEST_ID_LENGTH } from "../request/request-limits.js";
import type { ActiveRequests } from "./active-requests.js";
import { type Caller, PUBLIC_CALL } from "./admission.js";
import { bind, type ServiceBinding } from "./service-binding.js";
import { traceparentOf } from "./trace-header.js";
import { runAdmitted } from "./unary-call.js";

export type Segment = Pick<TranscribeResponse, "text" | "startMs" | "endMs" | "language" | "tokenIds"> & {
  route?: MessageInitShape<typeof RouteSchema> | undefined;
};

export interface TranscribeContext {
  /** Aborts when the client leaves, at its deadline, and at the drain deadline. */
  signal: AbortSignal;
  traceparent: string;
  caller?: Caller | undefined;
}

export type TranscribeHandler = (request: TranscribeRequest, context: TranscribeContext) => AsyncIterable<Segment>;

/** Serves TranscribeService, for a gateway or a worker. `requests` is asked for at each call. */
export function transcribeBinding(handler: TranscribeHandler, requests: () => ActiveRequests): ServiceBinding {
  return bind(TranscribeService, {
    transcribe(request, call) {
      checkCount("request_id", request.requestId.length, MAX_REQUEST_ID_LENGTH, "characters");
      request.requestId ||= randomUUID();
      call.responseHeader.set("x-request-id", encodeURIComponent(request.requestId));
      // A transcript is far smaller than its recording, so a slow reader is better served from a queue.
      const segments = new Mailbox<Segment>();
      runAdmitted(requests(), undefined, call, async ({ signal, caller, take }) => {
        // Only the public port has weighed the message.
        if (call.values.get(PUBLIC_CALL).weight === 0) take(0, request.audio.length);
        const traceparent = traceparentOf(call.requestHeader);
        for await (const segment of handler(request, { signal, caller, traceparent })) segments.push(segment);
      }).then(
        () => segments.close(),
        (error) => segments.close(error),
      );
      return segments;
    },
  });
}

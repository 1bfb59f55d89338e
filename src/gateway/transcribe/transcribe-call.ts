import { create } from "@bufbuild/protobuf";
import { Code, StatorError } from "../../common/stator-error.js";
import type { ModelCard } from "../../gen/stator/v1/model_card_pb.js";
import {
  type TranscribeRequest,
  TranscribeRequestSchema,
  TranscribeService,
} from "../../gen/stator/v1/transcribe_pb.js";
import type { Peer } from "../../mesh/peer.js";
import { silentWav } from "../../request/silent-wav.js";
import { ConnectionLost } from "../../rpc/generate/client.js";
import { isBrokenConnection } from "../../rpc/grpc-channel.js";
import { traceHeaders } from "../../rpc/trace-header.js";
import type { Segment } from "../../rpc/transcribe.js";

/** Has one worker transcribe a recording. Leaving the loop does not end the call: abort `signal`. */
export async function* callToTranscribe(
  worker: Peer,
  request: TranscribeRequest,
  { signal, traceparent = "" }: { signal: AbortSignal; traceparent?: string },
): AsyncGenerator<Segment> {
  const segments = worker.channel
    .client(TranscribeService)
    .transcribe({ ...request, workerId: "" }, { signal, headers: traceHeaders(traceparent) });
  try {
    for await (const { text, startMs, endMs, language, tokenIds } of segments)
      yield { text, startMs, endMs, language, tokenIds };
  } catch (cause) {
    const error = StatorError.from(cause, Code.Unavailable);
    throw isBrokenConnection(error) ? new ConnectionLost(worker.name, error) : error;
  }
}

/** The watchdog's probe of a worker that transcribes. */
export async function transcribeSilence(worker: Peer, { name }: ModelCard, signal: AbortSignal): Promise<void> {
  const request = create(TranscribeRequestSchema, { requestId: "probe", model: name, audio: silentWav(100) });
  for await (const _ of callToTranscribe(worker, request, { signal }));
}

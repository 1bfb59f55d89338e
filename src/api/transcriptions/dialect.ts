import { create } from "@bufbuild/protobuf";
import { FinishReason, StartSchema } from "../../gen/stator/v1/generate_pb.js";
import { readFormBody } from "../../http/form.js";
import type { HttpRequest } from "../../http/types.js";
import { MAX_AUDIO_BYTES, MAX_TRANSCRIBE_BYTES } from "../../request/transcribe-rules.js";
import type { GenerateHandler } from "../../rpc/generate/types.js";
import { admittedRouteOf, type ReadBody } from "../admitted-route.js";
import type { Backend, Dialect, ParsedRequest } from "../dialect.js";
import { errorBody } from "../openai/error-body.js";
import { sendAnswer } from "../send-answer.js";
import { parseForm } from "./parse-form.js";
import { Transcript } from "./transcript.js";

const FORM = { fileField: "file", mostFileBytes: MAX_AUDIO_BYTES, mostBytes: MAX_TRANSCRIBE_BYTES };
const PLAIN_TEXT = { "content-type": "text/plain; charset=utf-8" };

/** OpenAI's route, over TranscribeService. */
export const TRANSCRIPTIONS: Dialect = {
  errorBody,
  routes: (backend) => ({
    "/v1/audio/transcriptions": admittedRouteOf(
      backend.requests,
      (httpRequest) => readTranscription(httpRequest, backend),
      (response, request, active) => sendAnswer(response, request, request.generate, active),
    ),
  }),
};

/** A transcript is sent as an answer is, with the same keep-alives and failures. Its start holds only the headers. */
async function readTranscription(
  httpRequest: HttpRequest,
  backend: Backend,
): Promise<ReadBody<ParsedRequest & { generate: GenerateHandler }>> {
  const form = await readFormBody(httpRequest, FORM);
  const { request, format, isStreamed, headers } = parseForm(form);
  const transcript = new Transcript();
  return {
    weight: form.weight,
    buffers: [request.audio],
    request: {
      starts: [create(StartSchema)],
      encoder: isStreamed ? transcript.streamEncoder() : transcript.wholeEncoder(format),
      headers: { ...headers, ...(format === "text" && PLAIN_TEXT) },
      fieldNames: () => ({ audio: "file" }),
      async *generate({ requestId, workerId, traceparent }, context) {
        for await (const segment of backend.transcribe(
          { ...request, requestId, workerId },
          { ...context, traceparent },
        ))
          yield { text: transcript.add(segment), route: segment.route };
        yield { finish: { reason: FinishReason.STOP } };
      },
    },
  };
}

// Codex compacts a conversation only after a `response.failed` event with the code `context_length_exceeded`. It takes
// a 400 for a bad request whatever the code, and after `response.incomplete` it sends the same request again.
import { CONTEXT_EXCEEDED, Code, StatorError } from "../../common/stator-error.js";
import { FinishReason } from "../../gen/stator/v1/generate_pb.js";
import type { HttpRequest } from "../../http/types.js";
import type { GenerateHandler } from "../../rpc/generate/types.js";

/** Codex names its front end in this header, which OpenAI's SDKs do not send. */
export function isFromCodex({ headers }: HttpRequest): boolean {
  return headers.originator !== undefined;
}

/** Makes every overflow an error that follows an output, so that a stream has begun and reports it as an event. */
export function withOverflowInStream(generate: GenerateHandler): GenerateHandler {
  return async function* (start, context) {
    try {
      for await (const output of generate(start, context)) {
        if (output.finish?.reason === FinishReason.LENGTH && start.maxTokens === undefined) {
          const message = "the answer reached the end of the model's context window";
          throw new StatorError(Code.InvalidArgument, message, { reason: CONTEXT_EXCEEDED });
        }
        yield output;
      }
    } catch (error) {
      if (error instanceof StatorError && error.reason === CONTEXT_EXCEEDED) yield {};
      throw error;
    }
  };
}

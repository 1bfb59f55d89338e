import { once } from "node:events";
import { invalid } from "../common/stator-error.js";
import { BodyWriter } from "../http/body-writer.js";
import { sendJsonText } from "../http/json.js";
import type { HttpResponse } from "../http/types.js";
import { type GenerateHandler, routeHeaders } from "../rpc/generate/types.js";
import type { ParsedRequest } from "./dialect.js";
import { renameField } from "./field-names.js";
import { ChoiceFailed, runChoices } from "./run-choices.js";

/** How much of a batch's first answers is kept back while its other prompts wait for a worker. In characters. */
const MAX_HELD_LENGTH = 1024 * 1024;
/** Many long choices with their likeliest tokens would otherwise take gigabytes. In characters. */
const MAX_WHOLE_LENGTH = 128 * 1024 * 1024;

const EVENT_STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache",
  // Otherwise nginx holds tokens back until its buffer is full.
  "x-accel-buffering": "no",
};

/** A stream's headers wait for a token of each prompt, so that until then a failure can have its own status. */
export async function sendAnswer(
  response: HttpResponse,
  { starts, encoder, fieldNames, headers: ownHeaders }: ParsedRequest,
  generate: GenerateHandler,
  signal: AbortSignal,
): Promise<void> {
  const body = new BodyWriter(response);
  const silentPrompts = new Set(starts.map(({ input }) => input));
  let unfinished = starts.length;
  let headers: Record<string, string> | undefined;
  let wholeLength = 0;
  let isStreaming = false;
  let events = "";
  try {
    for await (const output of runChoices(generate, starts, signal)) {
      headers ??= { ...routeHeaders(output.route), ...ownHeaders };
      if ("add" in encoder) {
        wholeLength += encoder.add(output);
        if (wholeLength <= MAX_WHOLE_LENGTH) continue;
        throw invalid("stream", `must be true for a response of over ${MAX_WHOLE_LENGTH} characters`, false);
      }
      events += encoder.encode(output);
      if (output.finish) unfinished--;
      if (!isStreaming) {
        silentPrompts.delete(starts[output.choice ?? 0]!.input);
        if (silentPrompts.size > 0 && events.length < MAX_HELD_LENGTH) continue;
        response.writeHead(200, { ...headers, ...EVENT_STREAM_HEADERS });
        isStreaming = true;
      }
      if (unfinished === 0) body.end(events + encoder.end());
      else if (events !== "" && !body.write(events)) await once(response, "drain", { signal });
      events = "";
    }
    if ("add" in encoder) sendJsonText(response, 200, encoder.end(), headers);
  } catch (thrown) {
    const { cause, choice } = thrown instanceof ChoiceFailed ? thrown : { cause: thrown, choice: 0 };
    const error = signal.aborted ? signal.reason : renameField(cause, fieldNames(choice));
    if (isStreaming && "fail" in encoder) body.end(encoder.fail(error));
    throw error;
  }
}

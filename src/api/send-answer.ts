import { once } from "node:events";
import { pace } from "../common/pace.js";
import { invalid } from "../common/stator-error.js";
import { BodyWriter } from "../http/body-writer.js";
import { sendJsonText } from "../http/json.js";
import type { HttpResponse } from "../http/types.js";
import type { ActiveRequest } from "../rpc/active-requests.js";
import { type GenerateHandler, outputSize, routeHeaders } from "../rpc/generate/types.js";
import type { ParsedRequest } from "./dialect.js";
import { renameField } from "./field-names.js";
import { ChoiceFailed, runChoices } from "./run-choices.js";

/** How much of a batch's first answers is kept back while its other prompts wait for a worker. In characters. */
const MAX_HELD_LENGTH = 1024 * 1024;
/** Many long choices with their likeliest tokens would otherwise take gigabytes. In characters. */
const MAX_WHOLE_LENGTH = 128 * 1024 * 1024;
/** Longer than this, a response that is not streamed is still written in pieces. In characters. */
const MAX_SINGLE_WRITE_LENGTH = 1024 * 1024;
/** What a gathered response takes of the gateway's memory. It is charged in steps of so many characters. */
const BYTES_PER_CHARACTER = 4;
const CHARGE_STEP = 16 * 1024;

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
  active: ActiveRequest,
): Promise<void> {
  const { signal } = active;
  const body = new BodyWriter(response);
  const silentPrompts = new Set(starts.map(({ input }) => input));
  let unfinished = starts.length;
  let headers: Record<string, string> | undefined;
  let wholeLength = 0;
  let chargedLength = 0;
  let isStreaming = false;
  let events = "";
  try {
    for await (const output of runChoices(generate, starts, signal)) {
      headers ??= { ...routeHeaders(output.route), ...ownHeaders };
      if (output.promptText) await pace(outputSize(output) / 10);
      if ("add" in encoder) {
        wholeLength += encoder.add(output);
        if (wholeLength > MAX_WHOLE_LENGTH)
          throw invalid("stream", `must be true for a response of over ${MAX_WHOLE_LENGTH} characters`, false);
        if (wholeLength - chargedLength < CHARGE_STEP) continue;
        active.take(0, BYTES_PER_CHARACTER * (wholeLength - chargedLength));
        chargedLength = wholeLength;
        continue;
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
    if ("add" in encoder) await sendWhole(response, encoder.end(), headers, signal);
  } catch (thrown) {
    const { cause, choice } = thrown instanceof ChoiceFailed ? thrown : { cause: thrown, choice: 0 };
    const error = signal.aborted ? signal.reason : renameField(cause, fieldNames(choice));
    if (isStreaming && "fail" in encoder) body.end(encoder.fail(error));
    throw error;
  }
}

async function sendWhole(
  response: HttpResponse,
  json: string | Iterable<string>,
  headers: Record<string, string> | undefined,
  signal: AbortSignal,
): Promise<void> {
  let unsent = "";
  for (const piece of typeof json === "string" ? [json] : json) {
    unsent += piece;
    if (unsent.length <= MAX_SINGLE_WRITE_LENGTH) continue;
    if (!response.headersSent) response.writeHead(200, { ...headers, "content-type": "application/json" });
    await pace(unsent.length / 50);
    if (!response.write(unsent)) await once(response, "drain", { signal });
    unsent = "";
  }
  if (response.headersSent) response.end(unsent);
  else sendJsonText(response, 200, unsent, headers);
}

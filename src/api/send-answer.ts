import { pace } from "../common/pace.js";
import type { HttpResponse } from "../http/types.js";
import type { ActiveRequest } from "../rpc/active-requests.js";
import { type GenerateHandler, type OutputInit, outputSize, routeHeaders } from "../rpc/generate/types.js";
import { type AnswerSender, watchSilence } from "./answer-sender.js";
import type { ParsedRequest } from "./dialect.js";
import { renameField } from "./field-names.js";
import { ChoiceFailed, runChoices } from "./run-choices.js";
import { StreamSender } from "./stream-sender.js";
import { WholeSender } from "./whole-sender.js";

/** The status waits for the answer, or for the first keep-alive, so that an earlier failure can have its own. */
export async function sendAnswer(
  response: HttpResponse,
  { starts, encoder, fieldNames, headers: ownHeaders }: ParsedRequest,
  generate: GenerateHandler,
  active: ActiveRequest,
): Promise<void> {
  const { signal, caller } = active;
  const headers = { ...ownHeaders };
  const silence = watchSilence(response, active, () => sender.keepAlive());
  const outlet = { response, headers, active, silence };
  const sender: AnswerSender =
    "add" in encoder ? new WholeSender(outlet, encoder) : new StreamSender(outlet, encoder, starts);
  let isFirst = true;
  /** Set while the client must catch up. */
  let room: Promise<unknown> | undefined;
  const offer = (output: OutputInit): boolean => {
    if (room) return false;
    try {
      room = sender.send(output);
    } catch (error) {
      // The loop meets it at the next output. Thrown here, it would pass for the worker's.
      room = Promise.reject(error);
    }
    room?.catch(() => {});
    return true;
  };
  try {
    for await (const output of runChoices(generate, starts, { signal, caller, offer })) {
      if (isFirst) Object.assign(headers, routeHeaders(output.route), ownHeaders);
      isFirst = false;
      if (room) await room;
      if (output.promptText) await pace(outputSize(output) / 10);
      room = sender.send(output);
      if (room) await room;
      room = undefined;
    }
    silence.stop();
    await sender.end?.();
  } catch (thrown) {
    silence.stop();
    const { cause, choice } = thrown instanceof ChoiceFailed ? thrown : { cause: thrown, choice: 0 };
    const error = signal.aborted ? signal.reason : renameField(cause, fieldNames(choice));
    if (response.headersSent) await sender.fail(error);
    throw error;
  }
}

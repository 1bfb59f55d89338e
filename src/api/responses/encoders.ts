import { CONTEXT_EXCEEDED, StatorError } from "../../common/stator-error.js";
import { statusOf } from "../../http/errors.js";
import type { StreamEncoder, WholeEncoder } from "../dialect.js";
import type { ResponseDraft } from "./response-draft.js";

export function streamEncoder(draft: ResponseDraft): StreamEncoder {
  let sequence = 0;
  let unsent = "";
  const emit = (name: string, fields: string): void => {
    const type = `response.${name}`;
    unsent += `event: ${type}\ndata: {"type":"${type}","sequence_number":${sequence++}${fields}}\n\n`;
  };
  const announce = (name: string, json = draft.json("in_progress")): void => emit(name, `,"response":${json}`);
  /** Returns the events that `write` makes, after those that open the stream. */
  const eventsOf = (write: () => void): string => {
    if (sequence === 0) for (const name of ["created", "in_progress"]) announce(name);
    write();
    const events = unsent;
    unsent = "";
    return events;
  };
  draft.onEvent = emit;
  return {
    encode(output) {
      draft.noteModel(output);
      return eventsOf(() => draft.add(output));
    },
    end: () => eventsOf(() => announce(draft.status, draft.complete())),
    fail: (error) => eventsOf(() => announce("failed", draft.json("failed", failureOf(StatorError.from(error))))),
    // Codex's idle timer counts events, and not comments.
    keepAlive: () => eventsOf(() => announce("in_progress")),
  };
}

export function wholeEncoder(draft: ResponseDraft): WholeEncoder {
  return {
    add(output) {
      draft.noteModel(output);
      return draft.add(output);
    },
    end: () => draft.complete(),
  };
}

/** Codex sends a request again after any code but `context_length_exceeded` and `invalid_prompt`. */
function failureOf(error: StatorError): { code: string; message: string } {
  const status = statusOf(error);
  const code = status === 429 ? "rate_limit_exceeded" : status >= 500 ? "server_error" : "invalid_prompt";
  return { code: error.reason === CONTEXT_EXCEEDED ? CONTEXT_EXCEEDED : code, message: error.message };
}

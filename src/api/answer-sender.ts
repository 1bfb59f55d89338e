import { SilenceWatch } from "../common/silence-watch.js";
import { StatorError } from "../common/stator-error.js";
import type { HttpResponse } from "../http/types.js";
import type { ActiveRequest } from "../rpc/active-requests.js";
import type { ChoiceOutput } from "./run-choices.js";

/** Writes what an encoder makes to one response. */
export interface AnswerSender {
  /** Gives a promise only if the client must catch up first. */
  send(output: ChoiceOutput): Promise<unknown> | undefined;
  /** Sends the status, if that is still to do, and something that the client ignores. */
  keepAlive(): void;
  /** After the last output. */
  end?(): Promise<void>;
  /** For an error that comes after the status was sent. */
  fail(error: unknown): Promise<void> | void;
}

/** Where a sender writes. */
export interface Outlet {
  response: HttpResponse;
  /** They gain the route at the first output. */
  headers: Record<string, string>;
  active: ActiveRequest;
  silence: SilenceWatch;
}

/** Calls `keepAlive` in each silence of a response that is still open and has room. */
export function watchSilence(response: HttpResponse, active: ActiveRequest, keepAlive: () => void): SilenceWatch {
  return new SilenceWatch(() => {
    try {
      if (!active.signal.aborted && !response.writableEnded && !response.writableNeedDrain) keepAlive();
    } catch (error) {
      active.end(StatorError.from(error));
    }
  });
}

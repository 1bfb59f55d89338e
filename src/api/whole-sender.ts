import { once } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import { pace } from "../common/pace.js";
import { invalid, messageOf } from "../common/stator-error.js";
import { UNBUFFERED } from "../http/body-writer.js";
import { sendJsonText } from "../http/json.js";
import type { HttpResponse } from "../http/types.js";
import type { ActiveRequest } from "../rpc/active-requests.js";
import { type AnswerSender, type Outlet, watchSilence } from "./answer-sender.js";
import type { WholeEncoder } from "./dialect.js";
import type { ChoiceOutput } from "./run-choices.js";

/** Many long choices with their likeliest tokens would otherwise take gigabytes. In characters. */
const MAX_WHOLE_LENGTH = 128 * 1024 * 1024;
/** Longer than this, a response is written in pieces. In characters. */
const MAX_SINGLE_WRITE_LENGTH = 1024 * 1024;
/** What a gathered response takes of the gateway's memory. It is charged in steps of so many characters. */
const BYTES_PER_CHARACTER = 4;
const CHARGE_STEP = 16 * 1024;

/** Sends one JSON body when the answer is complete. Its keep-alives are line feeds, which JSON allows before a value. */
export class WholeSender implements AnswerSender {
  #length = 0;
  #chargedLength = 0;

  constructor(
    private readonly outlet: Outlet,
    private readonly encoder: WholeEncoder,
  ) {}

  send(output: ChoiceOutput): undefined {
    this.#length += this.encoder.add(output);
    if (this.#length > MAX_WHOLE_LENGTH)
      throw invalid("stream", `must be true for a response of over ${MAX_WHOLE_LENGTH} characters`, false);
    if (this.#length - this.#chargedLength < CHARGE_STEP) return;
    this.outlet.active.take(0, BYTES_PER_CHARACTER * (this.#length - this.#chargedLength));
    this.#chargedLength = this.#length;
  }

  keepAlive(): void {
    this.#write("\n", UNBUFFERED);
  }

  async end(): Promise<void> {
    const { response, headers, active } = this.outlet;
    const json = this.encoder.end();
    let unsent = "";
    for (const piece of typeof json === "string" ? [json] : json) {
      unsent += piece;
      if (unsent.length <= MAX_SINGLE_WRITE_LENGTH) continue;
      await pace(unsent.length / 50);
      if (!this.#write(unsent)) await once(response, "drain", { signal: active.signal });
      unsent = "";
    }
    if (response.headersSent) response.end(unsent);
    else sendJsonText(response, 200, unsent, headers);
  }

  /**
   * SDKs return any JSON under a 200 as an answer, even an error's body. So the response is left unfinished, and the
   * router cuts it off. The cause goes first as plain text, which no SDK can parse if a proxy hides the cut.
   */
  async fail(error: unknown): Promise<void> {
    this.outlet.response.write(`error: ${messageOf(error)}\n`);
    await nextTurn();
  }

  #write(text: string, moreHeaders?: Record<string, string>): boolean {
    const { response, headers } = this.outlet;
    if (!response.headersSent)
      response.writeHead(200, { "content-type": "application/json", ...headers, ...moreHeaders });
    return response.write(text);
  }
}

/** Sends the JSON body that `work` gives, and keep-alives for as long as that takes. */
export async function sendWhenDone(
  response: HttpResponse,
  active: ActiveRequest,
  work: () => Promise<{ headers: Record<string, string>; body: string | Iterable<string> }>,
): Promise<void> {
  const silence = watchSilence(response, active, () => sender.keepAlive());
  const headers = {};
  let body: string | Iterable<string> = "";
  const sender: WholeSender = new WholeSender(
    { response, headers, active, silence },
    { add: () => 0, end: () => body },
  );
  try {
    const result = await work().finally(() => silence.stop());
    Object.assign(headers, result.headers);
    body = result.body;
    await sender.end();
  } catch (thrown) {
    const error = active.signal.reason ?? thrown;
    if (response.headersSent) await sender.fail(error);
    throw error;
  }
}

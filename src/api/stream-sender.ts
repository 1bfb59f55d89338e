import { once } from "node:events";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { BodyWriter, UNBUFFERED } from "../http/body-writer.js";
import type { AnswerSender, Outlet } from "./answer-sender.js";
import type { StreamEncoder } from "./dialect.js";
import type { ChoiceOutput } from "./run-choices.js";

/** How much of a batch's first answers is kept back while its other prompts wait for a worker. In characters. */
const MAX_HELD_LENGTH = 1024 * 1024;
const HEADERS = { "content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache", ...UNBUFFERED };
const COMMENT = ": keep-alive\n\n";

/** Sends server-sent events. They begin once each prompt has a token, since until then one may yet be refused. */
export class StreamSender implements AnswerSender {
  readonly #body: BodyWriter;
  readonly #silentPrompts: Set<Start["input"]>;
  #unfinished: number;
  /** Undefined once the stream has begun. */
  #held: string | undefined = "";

  constructor(
    private readonly outlet: Outlet,
    private readonly encoder: StreamEncoder,
    private readonly starts: readonly Start[],
  ) {
    this.#body = new BodyWriter(outlet.response);
    this.#silentPrompts = new Set(starts.map(({ input }) => input));
    this.#unfinished = starts.length;
  }

  send(output: ChoiceOutput): Promise<unknown> | undefined {
    let events = this.encoder.encode(output);
    if (output.finish) this.#unfinished--;
    if (this.#held !== undefined) {
      this.#held += events;
      this.#silentPrompts.delete(this.starts[output.choice ?? 0]!.input);
      if (this.#silentPrompts.size > 0 && this.#held.length < MAX_HELD_LENGTH) return undefined;
      events = this.#begin();
    }
    if (this.#unfinished === 0) this.#body.end(events + this.encoder.end());
    else if (events !== "") {
      const { response, active, silence } = this.outlet;
      silence.wrote();
      if (!this.#body.write(events)) return once(response, "drain", { signal: active.signal });
    }
    return undefined;
  }

  keepAlive(): void {
    this.#body.write(this.#begin() + (this.encoder.keepAlive?.() || COMMENT));
  }

  fail(error: unknown): void {
    this.#body.end(this.encoder.fail(error));
  }

  /** Gives the events that were held back. */
  #begin(): string {
    const held = this.#held;
    if (held === undefined) return "";
    this.outlet.response.writeHead(200, { ...this.outlet.headers, ...HEADERS });
    this.#held = undefined;
    return held;
  }
}

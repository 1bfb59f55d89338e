import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import type { HandlerContext } from "@connectrpc/connect";
import { onAbort } from "../../common/abort.js";
import { Notifier } from "../../common/notifier.js";
import { isUint32 } from "../../common/parse-with.js";
import { SilenceWatch } from "../../common/silence-watch.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import {
  FinishReason,
  type GenerateRequest,
  type Output,
  OutputSchema,
  type Start,
} from "../../gen/stator/v1/generate_pb.js";
import { MAX_REQUEST_ID_LENGTH } from "../../request/request-limits.js";
import type { Logger } from "../../telemetry/logger.js";
import { logUnexpected } from "../../telemetry/unexpected.js";
import type { ActiveRequest, ActiveRequests } from "../active-requests.js";
import { admit, type Caller, claimantOf, PUBLIC_CALL, PUBLIC_CALLER, type PublicCall } from "../admission.js";
import { toTraceparent, traceparentOf } from "../trace-header.js";
import {
  type AnswerContext,
  type GenerateHandler,
  type OutputInit,
  outputSize,
  sendable,
  toRequestError,
} from "./types.js";

type Commands = Iterable<GenerateRequest> | AsyncIterable<GenerateRequest>;

/** Handlers pause while this much is unsent. */
const OUTBOX_BYTES = 256 * 1024;

const CANCELLED = new StatorError(Code.Canceled, "the client cancelled the request");

/** The server's side of one Generate stream: runs its requests side by side and gathers their outputs. */
export class GenerateSession {
  readonly #open = new Map<string, ActiveRequest>();
  readonly #changes = new Notifier();
  readonly #caller: Caller;
  readonly #publicCall: PublicCall;
  /** Only on the public port, where a proxy may stand between. The mesh has HTTP/2 pings. */
  readonly #silence: SilenceWatch | undefined;
  #needsKeepAlive = false;
  #outbox: Output[] = [];
  #outboxBytes = 0;
  #inputEnded = false;
  #inputError: unknown;

  constructor(
    private readonly handler: GenerateHandler,
    private readonly requests: ActiveRequests,
    private readonly logger: Logger,
    private readonly call: HandlerContext,
  ) {
    this.#caller = call.values.get(PUBLIC_CALLER);
    this.#publicCall = call.values.get(PUBLIC_CALL);
    // A server may never resume a generator whose client has left, so `finally` cannot be relied on for this.
    onAbort(call.signal, () => this.#cancelAll());
    const stopListening = this.#caller.onAccessLost((reason) => this.#failCall(reason));
    onAbort(call.signal, stopListening);
    if (!this.#publicCall.connection) return;
    // Otherwise nginx holds back what Connect and gRPC-Web send.
    call.responseHeader.set("x-accel-buffering", "no");
    this.#silence = new SilenceWatch(() => {
      this.#needsKeepAlive = this.#open.size > 0;
      this.#changes.notify();
    });
    onAbort(call.signal, () => this.#silence?.stop());
  }

  /** Each batch holds all that was produced in one turn of the event loop, such as one engine step. An empty one is a keep-alive. */
  async *run(commands: Commands): AsyncGenerator<{ outputs: Output[] }> {
    void this.#read(commands);
    const hasBatch = (): boolean => this.#outbox.length > 0 || this.#needsKeepAlive;
    const hasNews = (): boolean => hasBatch() || (this.#inputEnded && this.#open.size === 0);
    while ((await this.#changes.until(hasNews, { signal: this.call.signal })) && hasBatch()) {
      await nextTurn();
      const outputs = this.#outbox;
      this.#outbox = [];
      this.#outboxBytes = 0;
      this.#needsKeepAlive = false;
      this.#silence?.wrote();
      this.#changes.notify();
      yield { outputs };
    }
    this.call.signal.throwIfAborted();
    if (this.#inputError) throw this.#inputError;
  }

  /** Ends the stream once its open requests have ended, as if the client had half-closed. */
  endWhenIdle(): void {
    this.#inputEnded = true;
    this.#changes.notify();
  }

  async #read(commands: Commands): Promise<void> {
    try {
      for await (const { command } of commands) {
        if (this.call.signal.aborted || this.#inputError) break;
        if (this.#publicCall.isFiller) continue;
        if (command.case === "start") this.#start(command.value);
        else if (command.case === "cancel") this.#open.get(command.value.requestId)?.end(CANCELLED);
        else this.#refuse("", invalid("command", "must be a start or a cancel", undefined));
        if (!this.#hasRoom()) await this.#changes.until(this.#hasRoom, { signal: this.call.signal });
      }
    } catch (error) {
      this.#inputError ??= error;
      this.#cancelAll();
    }
    this.endWhenIdle();
  }

  #start(start: Start): void {
    start.requestId ||= randomUUID();
    start.traceparent = toTraceparent(start.traceparent) || traceparentOf(this.call.requestHeader);
    const id = start.requestId;
    if (id.length > MAX_REQUEST_ID_LENGTH || this.#open.has(id)) {
      // The error goes out without the id, or it would seem to end the open request that has that id.
      const rule = `must have at most ${MAX_REQUEST_ID_LENGTH} characters and differ from those of open requests`;
      this.#refuse("", invalid("request_id", rule, id));
      return;
    }
    let request: ActiveRequest | undefined;
    try {
      const { connection, weight } = this.#publicCall;
      request = this.requests.open(claimantOf(this.#caller, connection), start.timeoutMs);
      const release = admit([start], this.#caller, request, weight);
      this.#open.set(id, request);
      void this.#answer(start, request, release);
    } catch (error) {
      request?.end();
      this.requests.onRefused?.(this.#caller, [start], error);
      this.#refuse(id, error);
    }
  }

  async #answer(start: Start, request: ActiveRequest, release: () => void): Promise<void> {
    const { requestId } = start;
    const { signal } = request;
    const allowIdle = this.#publicCall.keepOpen();
    const conclude = (last: OutputInit): void => {
      release();
      if (this.#open.get(requestId) !== request) return;
      this.#send(requestId, last);
      this.#open.delete(requestId);
      allowIdle();
      request.end();
    };
    // The client hears at once, even if the handler is slow to notice.
    onAbort(signal, () => conclude({ error: toRequestError(signal.reason) }));
    const offer = (output: OutputInit): boolean => {
      const canSend = !signal.aborted && this.#hasRoom() && isPlain(output);
      if (canSend) this.#enqueue(requestId, create(OutputSchema, output));
      return canSend;
    };
    const context: AnswerContext = { signal, caller: this.#caller, offer };
    try {
      for await (const output of this.handler(start, context)) {
        if (signal.aborted) return;
        if (output.finish || output.error) return conclude(output);
        this.#send(requestId, output);
        if (!this.#hasRoom() && !(await this.#changes.until(this.#hasRoom, { signal }))) return;
      }
      conclude({ finish: { reason: FinishReason.STOP } });
    } catch (error) {
      // After an abort, a handler may throw whatever the call that it was waiting for does.
      if (!signal.aborted) logUnexpected(this.logger, error, { requestId });
      conclude({ error: toRequestError(error) });
    }
  }

  #refuse(requestId: string, error: unknown): void {
    logUnexpected(this.logger, error, { requestId });
    this.#send(requestId, { error: toRequestError(error) });
  }

  #send(requestId: string, output: OutputInit): void {
    const message = isPlain(output) ? create(OutputSchema, output) : sendable(OutputSchema, output, Code.Internal);
    this.#enqueue(requestId, message);
  }

  #enqueue(requestId: string, output: Output): void {
    this.#outbox.push({ ...output, requestId });
    this.#outboxBytes += outputSize(output);
    if (this.#outbox.length === 1) this.#changes.notify();
  }

  readonly #hasRoom = (): boolean => this.#outboxBytes < OUTBOX_BYTES;

  /** The whole call fails, and its status tells why, so its requests get no last outputs. */
  #failCall(reason: StatorError): void {
    this.#inputError = reason;
    const open = [...this.#open.values()];
    this.#open.clear();
    for (const request of open) request.end(CANCELLED);
    this.endWhenIdle();
  }

  #cancelAll(): void {
    for (const request of this.#open.values()) request.end(CANCELLED);
  }
}

/** Whether it is good tokens and text alone, as nearly every output is, so that it needs no trial serialisation. */
function isPlain(output: OutputInit): boolean {
  const { tokenIds = [], text = "", cachedTokens, promptTokens, finish, error, route } = output;
  const { reasoning, toolCalls, logprobs, promptLogprobs, promptText } = output;
  if (reasoning || promptText || toolCalls?.length || logprobs?.length || promptLogprobs?.length) return false;
  const hasGoodTokens = Array.isArray(tokenIds) && tokenIds.every(isUint32);
  return hasGoodTokens && typeof text === "string" && !(cachedTokens || promptTokens || finish || error || route);
}

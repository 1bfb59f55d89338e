import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { onAbort } from "../../common/abort.js";
import { Mailbox } from "../../common/mailbox.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import {
  type GenerateRequestSchema,
  GenerateService,
  type Output,
  StartSchema,
} from "../../gen/stator/v1/generate_pb.js";
import type { Channel } from "../grpc-channel.js";
import { fromRequestError, outputSize, type StartInit } from "./types.js";

/** Past this many unread outputs, new tokens join the last, so a slow reader costs little memory. */
const MERGE_AFTER_OUTPUTS = 64;
/** The caller's own id begins the one that is sent, so that it can be found in the server's log. */
const MAX_ID_PREFIX_LENGTH = 112;
const MAX_UNREAD_BYTES = 32 * 1024 * 1024;

/** The stream broke with the request on it: the server died, froze or was cut off. */
export class ConnectionLost extends StatorError {
  constructor(server: string, cause: unknown) {
    super(Code.Unavailable, `lost the connection to ${server}: ${messageOf(cause)}`, { cause });
  }
}

/** An error is the server's or the connection's. */
export type CallOutcome = "finished" | "cancelled" | StatorError;

/** Hears of a request's first output and its end as they arrive, however slow its reader is. */
export interface CallObserver {
  first(output: Output): void;
  /** Is offered each output but the last while the reader waits, and says whether it took it. It must not throw. */
  take?(output: Output): boolean;
  end(outcome: CallOutcome): void;
}

export interface Call extends AsyncIterable<Output> {
  /** How many tokens have arrived. An output with no ids counts as one. */
  received(): number;
  /** The reader gets what has arrived, and then `reason`. */
  cancel(reason?: Error): void;
}

interface OpenRequest {
  observer: CallObserver | undefined;
  outputs: Mailbox<Output>;
  received: number;
  /** Received since the reader last caught up. */
  unreadBytes: number;
  ignoreAbort(): void;
}

/**
 * The client's side of one Generate stream, shared by any number of requests. It always reads, so one slow reader
 * holds up no other, and it cancels in-band, since a burst of HTTP/2 resets makes Node close the connection.
 */
export class GenerateClient {
  readonly #commands = new Mailbox<MessageInitShape<typeof GenerateRequestSchema>>();
  readonly #open = new Map<string, OpenRequest>();
  readonly #stream = new AbortController();
  #nextId = 0;
  #closeWhenIdle = false;

  constructor(
    channel: Channel,
    private readonly serverName: string,
  ) {
    void this.#read(channel);
  }

  /** Once closed it stays closed, and takes no more requests. */
  get closed(): boolean {
    return this.#stream.signal.aborted;
  }

  get openRequests(): number {
    return this.#open.size;
  }

  /** Starts the request now. The last output has a finish; an error is thrown. Leaving the loop cancels. */
  generate(start: StartInit, signal?: AbortSignal, observer?: CallObserver): Call {
    if (this.closed) throw new StatorError(Code.Unavailable, `the stream to ${this.serverName} is closed`);
    // An id is never reused, as outputs can follow a cancel. A gateway gives no prefix: ids go with every token.
    const prefix = start.requestId ? `${start.requestId.slice(0, MAX_ID_PREFIX_LENGTH)}.` : "";
    const requestId = prefix + (this.#nextId++).toString(36);
    this.#commands.push({
      command: { case: "start", value: create(StartSchema, { ...start, requestId } as StartInit) },
    });
    const outputs = new Mailbox<Output>(() => this.#cancel(requestId));
    const request = { observer, outputs, received: 0, unreadBytes: 0, ignoreAbort() {} };
    this.#open.set(requestId, request);
    request.ignoreAbort = onAbort(signal, () =>
      this.#cancel(requestId, StatorError.from(signal?.reason, Code.Canceled)),
    );
    return {
      [Symbol.asyncIterator]: () => outputs,
      received: () => request.received,
      cancel: (reason) => this.#cancel(requestId, reason),
    };
  }

  /** Lets open requests finish first. */
  closeWhenIdle(): void {
    this.#closeWhenIdle = true;
    if (this.#open.size === 0) this.close();
  }

  close(reason: StatorError = new StatorError(Code.Canceled, "the client was closed")): void {
    if (this.closed) return;
    this.#stream.abort();
    this.#commands.close();
    for (const requestId of this.#open.keys()) this.#end(requestId, reason);
  }

  async #read(channel: Channel): Promise<void> {
    try {
      const responses = channel.client(GenerateService).generate(this.#commands, { signal: this.#stream.signal });
      for await (const { outputs } of responses) for (const output of outputs) this.#deliver(output);
      // A server ends the stream in good order only when it drains, so what is left was never started.
      this.close(new StatorError(Code.Unavailable, `${this.serverName} ended the stream`));
    } catch (error) {
      this.close(new ConnectionLost(this.serverName, error));
    }
  }

  #deliver(output: Output): void {
    const { requestId, error } = output;
    const request = this.#open.get(requestId);
    if (!request) return;
    // Tokens that came with an error are still part of the answer.
    if (!error || output.tokenIds.length > 0 || output.text || output.reasoning || output.toolCalls.length > 0) {
      const isFirst = request.received === 0;
      request.received += output.tokenIds.length || 1;
      if (isFirst) request.observer?.first(output);
      const mayTake = request.outputs.isAwaited && !error && !output.finish;
      if (mayTake && request.observer?.take?.(output)) return;
      enqueue(request, output);
    }
    if (error || output.finish) this.#end(requestId, error ? fromRequestError(error) : "finished");
    else if (request.unreadBytes > MAX_UNREAD_BYTES) {
      const message = `the reader fell more than ${MAX_UNREAD_BYTES} bytes behind the answer`;
      this.#cancel(requestId, new StatorError(Code.Canceled, message));
    }
  }

  #cancel(requestId: string, reason?: Error): void {
    if (!this.#open.has(requestId)) return;
    this.#commands.push({ command: { case: "cancel", value: { requestId } } });
    this.#end(requestId, "cancelled", reason);
  }

  #end(requestId: string, outcome: CallOutcome, cancelReason?: Error): void {
    const request = this.#open.get(requestId)!;
    this.#open.delete(requestId);
    request.ignoreAbort();
    request.observer?.end(outcome);
    // A table that the map has outgrown may still point here. See `Roster`.
    request.observer = undefined;
    request.outputs.close(outcome instanceof StatorError ? outcome : cancelReason);
    if (this.#closeWhenIdle && this.#open.size === 0) this.close();
  }
}

function enqueue(request: OpenRequest, output: Output): void {
  const { outputs } = request;
  request.unreadBytes = (outputs.length === 0 ? 0 : request.unreadBytes) + outputSize(output);
  const { last } = outputs;
  if (outputs.length < MERGE_AFTER_OUTPUTS || !last || !hasOnlyTokens(last) || !hasOnlyTokens(output)) {
    outputs.push(output);
    return;
  }
  for (const token of output.tokenIds) last.tokenIds.push(token);
  for (const score of output.logprobs) last.logprobs.push(score);
  last.finish = output.finish;
}

/** Text is never joined, since a gateway counts each piece of it as a token and may end the answer at any. */
function hasOnlyTokens({ text, reasoning, toolCalls, route }: Output): boolean {
  return !(text || reasoning || toolCalls.length > 0 || route);
}

import type { EventEmitter } from "node:events";
import type { ServerHttp2Stream } from "node:http2";
import { setAwakeTimeout } from "../common/awake-timer.js";
import { IdleTimer } from "./idle-timer.js";
import type { HttpRequest, HttpResponse } from "./types.js";

/** Longer than HTTP/1.1's keep-alive, so that there it ends only a connection that is stuck within a request. */
export const IDLE_CONNECTION_MS = 80_000;
/** Connections with a request are bounded by the limits on requests, uploads and streams. */
const MAX_IDLE_CONNECTIONS = 10_000;
/** How long a client may go on sending after the whole response to its HTTP/2 stream has left. */
const LINGER_MS = 1000;

/** The HTTP/2 session that a request came by, or else its socket. */
export function connectionOf(request: HttpRequest): object {
  return streamOf(request)?.session ?? request.socket;
}

function streamOf(request: HttpRequest): ServerHttp2Stream | undefined {
  return (request as { stream?: ServerHttp2Stream }).stream;
}

/** Calls `listener` once, when the response has been sent or its client has left. */
export function onClose({ socket }: HttpRequest, response: HttpResponse, listener: () => void): void {
  response.once("close", listener);
  // A pipelined response has no socket until its turn, and is not closed with the connection.
  if (response.socket) return;
  const onSocketClose = (): void => {
    response.off("close", listener);
    listener();
  };
  socket.setMaxListeners(0).once("close", onSocketClose);
  response.once("close", () => socket.off("close", onSocketClose));
}

type Connection = EventEmitter & { destroy(): void };

/**
 * Closes connections on which no response is due: after a while, or sooner if there are too many. Pings and half-sent
 * headers do not keep one open.
 */
export class IdleConnections {
  readonly #timers = new WeakMap<object, IdleTimer>();
  /** The longest idle comes first. */
  readonly #idle = new Set<Connection>();

  constructor(private readonly mostIdle = MAX_IDLE_CONNECTIONS) {}

  /** `connection` is what `connectionOf` gives for its requests. Returns the way to stop watching it. */
  watch(connection: Connection, timeoutMs = IDLE_CONNECTION_MS): () => void {
    const timer = new IdleTimer(() => connection.destroy(), timeoutMs);
    const stop = (): void => {
      timer.clear();
      this.#idle.delete(connection);
      connection.off("close", stop);
    };
    this.#timers.set(connection, timer);
    connection.on("close", stop);
    this.#becameIdle(connection);
    return stop;
  }

  #becameIdle(connection: Connection): void {
    if (this.#idle.add(connection).size <= this.mostIdle) return;
    const [longestIdle] = this.#idle;
    this.#idle.delete(longestIdle!);
    longestIdle!.destroy();
  }

  count(request: HttpRequest, response: HttpResponse): void {
    const connection = connectionOf(request) as Connection;
    const timer = this.#timers.get(connection);
    timer?.hold();
    this.#idle.delete(connection);
    response.once("close", () => {
      timer?.release();
      if (timer?.isIdle) this.#becameIdle(connection);
    });
    const stream = streamOf(request);
    // Node leaves a stream open until its client ends it too, and a stalled one never does.
    stream?.once("finish", () => {
      if (stream.readableEnded || stream.destroyed) return;
      const timer = setAwakeTimeout(() => stream.close(), LINGER_MS);
      stream.once("close", () => timer.clear());
    });
  }
}

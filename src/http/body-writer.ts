import type { HttpResponse } from "./types.js";

/** In characters. More than this does not wait for the end of the tick. */
const MAX_PENDING_LENGTH = 16 * 1024;

/** A header without which nginx holds a body back until its buffer is full. */
export const UNBUFFERED = { "x-accel-buffering": "no" };

let waiting: BodyWriter[] = [];

/**
 * Writes a body of many small pieces, after its head. What comes in one tick leaves as one chunk. Node passes each
 * HTTP/1.1 chunk down as four strings, which costs half as much as the system call, so this frames chunks itself.
 */
export class BodyWriter {
  #pending = "";
  /** The first write also sends the response's headers, so it must go through Node. */
  #hasBegun = false;

  constructor(private readonly response: HttpResponse) {}

  /** False if the caller should wait for the response's "drain". */
  write(text: string): boolean {
    const { response } = this;
    // With nothing queued in the response or its socket, writing straight to the socket keeps the order.
    const isClear = this.#hasBegun && response.chunkedEncoding && response.socket && response.writableLength === 0;
    if (!isClear || this.#pending.length + text.length > MAX_PENDING_LENGTH) {
      this.#hasBegun = true;
      return response.write(this.#take() + text);
    }
    if (this.#pending === "" && waiting.push(this) === 1) process.nextTick(BodyWriter.#flushAll);
    this.#pending += text;
    return true;
  }

  end(text: string): void {
    this.response.end(this.#take() + text);
  }

  #take(): string {
    const text = this.#pending;
    this.#pending = "";
    return text;
  }

  static #flushAll(): void {
    const writers = waiting;
    waiting = [];
    for (const writer of writers) {
      const text = writer.#take();
      const { socket } = writer.response;
      if (text !== "" && socket?.writable) socket.write(`${Buffer.byteLength(text).toString(16)}\r\n${text}\r\n`);
    }
  }
}

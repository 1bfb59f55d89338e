import { discardBuffers } from "../common/discard-buffers.js";
import { pace } from "../common/pace.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { HttpRequest } from "./types.js";
import type { Upload } from "./uploads.js";

export const CLIENT_LEFT = new StatorError(Code.Canceled, "the client left");

const NOTHING: Buffer = Buffer.alloc(0);
const MAX_BLOCK_BYTES = 64 * 1024;
/** Of sending one error, in microseconds. Thousands of uploads can fail at the same moment. */
const FAILURE_WORK = 200;

/** Frees a large body at once, which the garbage collector would do only after many more had come. */
export function freeIfLarge(bytes: Uint8Array): void {
  if (bytes.length > MAX_BLOCK_BYTES) discardBuffers([bytes]);
}

/** Reads a request's body in parts of any size, and no further than it is asked to. */
export class BodyReader {
  #unread = NOTHING;
  #isDiscarding = false;
  /** Of the read that waits for the client. */
  #wake: (() => void) | undefined;

  constructor(private readonly request: HttpRequest) {
    const wake = (): void => this.#wake?.();
    request.on("end", wake).on("close", wake);
    request.on("data", (chunk: Buffer) => {
      if (this.#isDiscarding) return;
      this.#unread = this.#unread.length === 0 ? chunk : Buffer.concat([this.#unread, chunk]);
      if (this.#wake) this.#wake();
      else request.pause();
    });
  }

  /** Resolves to `length` bytes, or to fewer if the body ends first. They are charged to `upload`. */
  read(length: number, upload?: Upload): Promise<Buffer> {
    const { request } = this;
    const gathered = new Gathered();
    return new Promise((resolve, reject) => {
      const stopWaiting = (): void => {
        this.#wake = undefined;
        if (upload) upload.onRefused = undefined;
      };
      const fail = async (reason: StatorError): Promise<void> => {
        stopWaiting();
        gathered.free();
        await pace(FAILURE_WORK);
        reject(reason);
      };
      upload?.throwIfRefused();
      if (upload) upload.onRefused = fail;
      this.#wake = () => {
        const part = this.#unread.subarray(0, length - gathered.length);
        this.#unread = part.length === this.#unread.length ? NOTHING : this.#unread.subarray(part.length);
        if (part.length > 0) {
          gathered.add(part);
          upload?.grow(part.length);
        }
        if (!this.#wake) return;
        if (gathered.length < length && !this.#isDiscarding) {
          // HTTP/2 ends the body of a stream that was reset, as if it were whole.
          if (request.aborted || (request.destroyed && !request.readableEnded)) return void fail(CLIENT_LEFT);
          if (!request.readableEnded) return void request.resume();
        }
        stopWaiting();
        resolve(gathered.join());
      };
      this.#wake();
    });
  }

  /** Drops the rest, and ends a read that waits. To close the socket instead could lose the client its error. */
  discard(): void {
    this.#isDiscarding = true;
    this.#unread = NOTHING;
    this.#wake?.();
    this.request.resume();
  }
}

/**
 * Copies chunks into blocks. A chunk of one byte costs a hundred, and may keep alive the whole buffer that its socket
 * was read into.
 */
export class Gathered {
  length = 0;
  #blocks: Buffer[] = [];
  #room = 0;

  add(chunk: Buffer): void {
    const last = this.#blocks.at(-1);
    const copied = last ? chunk.copy(last, last.length - this.#room) : 0;
    this.#room -= copied;
    this.length += chunk.length;
    if (copied === chunk.length) return;
    const block = Buffer.allocUnsafe(Math.max(chunk.length - copied, Math.min(this.length, MAX_BLOCK_BYTES)));
    this.#room = block.length - chunk.copy(block, 0, copied);
    this.#blocks.push(block);
  }

  join(): Buffer {
    if (this.#blocks.length === 1) return this.#blocks.pop()!;
    const whole = Buffer.concat(this.#blocks, this.length);
    this.free();
    return whole;
  }

  free(): void {
    discardBuffers(this.#blocks.splice(0));
  }
}

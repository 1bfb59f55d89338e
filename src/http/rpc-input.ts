import type { DescMethod } from "@bufbuild/protobuf";
import { ConnectError } from "@connectrpc/connect";
import { type Compression, compressedFlag } from "@connectrpc/connect/protocol";
import { compressionBrotli, compressionGzip } from "@connectrpc/connect-node";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { type BodyCost, costOfJson, costOfProtobuf } from "../request/body-cost.js";
import type { PublicCall } from "../rpc/admission.js";
import { BodyReader, freeIfLarge } from "./body-reader.js";
import { connectionOf } from "./connections.js";
import { IdleTimer } from "./idle-timer.js";
import type { HttpRequest } from "./types.js";
import { type Upload, uploads } from "./uploads.js";

export const IDLE_STREAM_MS = 300_000;
/** A flags byte and a length. */
const PREFIX_BYTES = 5;
/** A stream that has had a heavier message than this is sent a filler after it. */
const MAX_KEPT_WEIGHT = 32 * 1024;
const COMPRESSIONS = [compressionGzip, compressionBrotli];
const ENVELOPED = /^application\/(grpc|connect)/i;

/**
 * The messages of one RPC, on their way to Connect. Connect would buffer, inflate and parse whatever came, so this
 * receives each one within the upload budget, and passes it on whole, inflated and counted.
 */
export class RpcInput implements PublicCall {
  readonly connection: object;
  weight = 0;
  isFiller = false;
  /** Only a stream of messages has one. */
  #idle: IdleTimer | undefined;

  constructor(private readonly request: HttpRequest) {
    this.connection = connectionOf(request);
  }

  keepOpen(): () => void {
    this.#idle?.hold();
    return () => this.#idle?.release();
  }

  /** What Connect is to read in place of the body. It takes out of `header` what is then no longer true. */
  body(method: DescMethod, header: Headers, mostBytes: number): AsyncIterable<Uint8Array> {
    const type = header.get("content-type") ?? "";
    const protocol = ENVELOPED.exec(type)?.[1]?.toLowerCase();
    const encodingHeader = { grpc: "grpc-encoding", connect: "connect-content-encoding" }[protocol ?? ""];
    const encoding = header.get(encodingHeader ?? "content-encoding");
    const compression = COMPRESSIONS.find(({ name }) => name === encoding);
    if (!protocol && compression) for (const name of ["content-encoding", "content-length"]) header.delete(name);
    return this.#read({ method, mostBytes, compression, isJson: /[/+]json/i.test(type) }, protocol !== undefined);
  }

  async *#read(format: Format, isEnveloped: boolean): AsyncGenerator<Uint8Array> {
    const reader = new BodyReader(this.request);
    try {
      if (!isEnveloped) yield await this.#bareMessage(reader, format);
      else if (["unary", "server_streaming"].includes(format.method.methodKind))
        yield* handOver(await this.#onlyEnvelope(reader, format));
      else yield* this.#envelopes(reader, format);
    } catch (error) {
      throw error instanceof StatorError ? new ConnectError(error.message, error.code) : error;
    } finally {
      reader.discard();
      this.#idle?.clear();
    }
  }

  #bareMessage(reader: BodyReader, format: Format): Promise<Uint8Array> {
    return withUpload(async (upload) => {
      checkSize(Number(this.request.headers["content-length"]), format);
      const bytes = await reader.read(format.mostBytes + 1, upload);
      checkSize(bytes.length, format);
      return this.#check(bytes, format.compression !== undefined, upload, format);
    });
  }

  /** Connect would hold the parsed message until the body ends, so the end is part of the upload. */
  #onlyEnvelope(reader: BodyReader, format: Format): Promise<Uint8Array[]> {
    return withUpload(async (upload) => {
      const prefix = await reader.read(PREFIX_BYTES, upload);
      if (prefix.length === 0) return [];
      const bytes = await readPayload(reader, prefix, upload, format);
      if ((await reader.read(1, upload)).length > 0) {
        const kind = format.method.methodKind.replace("_", "-");
        throw new ConnectError(`protocol error: received extra input message for ${kind} method`, Code.Unimplemented);
      }
      return this.#envelope(prefix[0]!, bytes, upload, format);
    });
  }

  /** An idle stream ends as if its client had half-closed it. */
  async *#envelopes(reader: BodyReader, format: Format): AsyncGenerator<Uint8Array> {
    const idle = new IdleTimer(() => reader.discard(), IDLE_STREAM_MS);
    this.#idle = idle;
    // Connect may never resume this generator once the client has left.
    this.request.once("close", () => idle.clear());
    for (; ; idle.release()) {
      const prefix = await reader.read(PREFIX_BYTES);
      if (prefix.length === 0) return;
      idle.hold();
      const parts = await withUpload(async (upload) =>
        this.#envelope(prefix[0]!, await readPayload(reader, prefix, upload, format), upload, format),
      );
      yield* handOver(parts);
      if (this.weight <= MAX_KEPT_WEIGHT || format.mostBytes <= MAX_KEPT_WEIGHT) continue;
      this.isFiller = true;
      yield* enveloped(0, Buffer.from(format.isJson ? "{}" : ""));
      this.isFiller = false;
    }
  }

  async #envelope(flags: number, bytes: Buffer, upload: Upload, format: Format): Promise<Uint8Array[]> {
    const isCompressed = (flags & compressedFlag) !== 0;
    // Connect has the error for this.
    if (isCompressed && !format.compression) return enveloped(flags, Buffer.alloc(0));
    return enveloped(flags & ~compressedFlag, await this.#check(bytes, isCompressed, upload, format));
  }

  /** Resolves in the turn in which the message may be parsed. */
  async #check(sent: Buffer, isCompressed: boolean, upload: Upload, format: Format): Promise<Buffer> {
    const { mostBytes, compression } = format;
    const bytes = isCompressed
      ? await upload.inflate(mostBytes, (most) => compression!.decompress(sent as Buffer<ArrayBuffer>, most))
      : sent;
    try {
      await upload.pace(1 + bytes.length / 200);
      const { weight, work } = costOfMessage(bytes, format);
      await upload.pace(work);
      this.weight = weight;
      return bytes;
    } catch (error) {
      freeIfLarge(bytes);
      throw error;
    }
  }
}

interface Format {
  method: DescMethod;
  mostBytes: number;
  compression: Compression | undefined;
  isJson: boolean;
}

async function withUpload<Result>(receive: (upload: Upload) => Promise<Result>): Promise<Result> {
  const upload = uploads.begin();
  try {
    return await receive(upload);
  } finally {
    upload.end();
  }
}

async function readPayload(reader: BodyReader, prefix: Buffer, upload: Upload, format: Format): Promise<Buffer> {
  if (prefix.length === PREFIX_BYTES) {
    const length = prefix.readUInt32BE(1);
    checkSize(length, format);
    const bytes = await reader.read(length, upload);
    if (bytes.length === length) return bytes;
  }
  throw new ConnectError("protocol error: incomplete envelope", Code.InvalidArgument);
}

/** In Connect's words. */
function checkSize(size: number, { mostBytes }: Format): void {
  if (size > mostBytes) {
    const message = `message size ${size} is larger than configured readMaxBytes ${mostBytes}`;
    throw new ConnectError(message, Code.ResourceExhausted);
  }
}

function costOfMessage(bytes: Buffer, { method, isJson }: Format): BodyCost {
  // All of JSON's syntax is ASCII, so the quickest decoding does for a count.
  if (isJson) return costOfJson("the message", bytes.toString("latin1"));
  try {
    return costOfProtobuf("the message", method.input, bytes);
  } catch (error) {
    throw error instanceof StatorError ? error : new ConnectError(`parse binary: ${messageOf(error)}`, Code.Internal);
  }
}

/** Connect has copied a part by the time that it asks for more. */
function* handOver(parts: Uint8Array[]): Generator<Uint8Array> {
  for (const part of parts) {
    yield part;
    freeIfLarge(part);
  }
}

function enveloped(flags: number, bytes: Buffer): Uint8Array[] {
  const prefix = Buffer.from([flags, 0, 0, 0, 0]);
  prefix.writeUInt32BE(bytes.length, 1);
  return bytes.length > 0 ? [prefix, bytes] : [prefix];
}

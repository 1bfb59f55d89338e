import { isUtf8 } from "node:buffer";
import type { OutgoingHttpHeaders } from "node:http";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { Code, invalid, messageOf, StatorError } from "../common/stator-error.js";
import { costOfJson } from "../request/body-cost.js";
import { BodyReader, freeIfLarge } from "./body-reader.js";
import { HttpError } from "./errors.js";
import type { HttpRequest, HttpResponse } from "./types.js";
import { type Upload, uploads } from "./uploads.js";

export const MAX_BODY_BYTES = 16 * 1024 * 1024;

export interface JsonBody {
  value: unknown;
  text: string;
}

/**
 * Reads a JSON body whatever its content type says. A byte order mark and gzip are fine. `weight` is about how many
 * bytes of memory it takes while it is kept.
 */
export async function readJsonBody(request: HttpRequest): Promise<JsonBody & { weight: number }> {
  const upload = uploads.begin();
  try {
    const { text, charset } = await readText(request, upload);
    const { weight, work } = costOfJson("the body", text);
    await upload.pace(work);
    // Its strings are about to be copied.
    upload.grow(text.length);
    upload.throwIfRefused();
    const value = asJson(charset, () => JSON.parse(text));
    // The caller's checks take as long again.
    await upload.pace(work);
    return { value, text, weight };
  } finally {
    upload.end();
  }
}

async function readText(request: HttpRequest, upload: Upload): Promise<{ text: string; charset: string }> {
  const sent = await readBytes(request, upload);
  let bytes = sent;
  try {
    bytes = await decompress(sent, upload, request.headers["content-encoding"]);
    await upload.pace(1 + bytes.length / 200);
    const charset = charsetOf(bytes, request.headers["content-type"]);
    return { text: asJson(charset, () => decode(bytes, charset)), charset };
  } finally {
    freeIfLarge(sent);
    freeIfLarge(bytes);
  }
}

function asJson<Result>(charset: string, read: () => Result): Result {
  try {
    return read();
  } catch (cause) {
    throw new StatorError(Code.InvalidArgument, `the body must be JSON in ${charset}: ${messageOf(cause)}`, { cause });
  }
}

function decode(bytes: Buffer, charset: string): string {
  // Several times quicker than a TextDecoder, which is left for the byte order mark and the error.
  const isPlain = charset === "UTF-8" && bytes[0] !== 0xef && isUtf8(bytes);
  return isPlain ? bytes.toString() : new TextDecoder(charset, { fatal: true }).decode(bytes);
}

/** Some clients name another charset and send UTF-8 all the same, so the name counts only if the body is not UTF-8. */
function charsetOf(bytes: Buffer, contentType = ""): string {
  const named = /charset="?([\w-]{1,40})/i.exec(contentType)?.[1];
  return named === undefined || (isUtf8(bytes) && !bytes.includes(0)) ? "UTF-8" : named;
}

async function readBytes(request: HttpRequest, upload: Upload): Promise<Buffer> {
  const declared = Number(request.headers["content-length"]);
  if (declared > MAX_BODY_BYTES) throw tooLarge(String(declared));
  const reader = new BodyReader(request);
  try {
    const bytes = await reader.read(MAX_BODY_BYTES + 1, upload);
    if (bytes.length > MAX_BODY_BYTES) throw tooLarge(`over ${MAX_BODY_BYTES}`);
    return bytes;
  } finally {
    reader.discard();
  }
}

async function decompress(bytes: Buffer, upload: Upload, encoding = "identity"): Promise<Buffer> {
  if (encoding.toLowerCase() === "identity") return bytes;
  if (encoding.toLowerCase() !== "gzip") throw invalid("Content-Encoding", "must be gzip or identity", encoding);
  try {
    return await upload.inflate(MAX_BODY_BYTES, (maxOutputLength) => promisify(gunzip)(bytes, { maxOutputLength }));
  } catch (cause) {
    upload.throwIfRefused();
    if ((cause as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE") throw tooLarge("more once unzipped");
    throw new StatorError(Code.InvalidArgument, `the body is not valid gzip: ${messageOf(cause)}`, { cause });
  }
}

function tooLarge(size: string): HttpError {
  return new HttpError(413, `the body must have at most ${MAX_BODY_BYTES} bytes, got ${size}`);
}

export function sendJson(response: HttpResponse, status: number, body: unknown, headers?: OutgoingHttpHeaders): void {
  sendJsonText(response, status, JSON.stringify(body), headers);
}

export function sendJsonText(
  response: HttpResponse,
  status: number,
  text: string,
  headers?: OutgoingHttpHeaders,
): void {
  response.writeHead(status, {
    "content-type": "application/json",
    ...headers,
    "content-length": Buffer.byteLength(text),
  });
  response.end(text);
}

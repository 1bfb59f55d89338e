import { isUtf8 } from "node:buffer";
import type { OutgoingHttpHeaders } from "node:http";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { nestsDeeperThan } from "../common/json.js";
import { Code, invalid, messageOf, StatorError } from "../common/stator-error.js";
import { HttpError } from "./errors.js";
import type { HttpRequest, HttpResponse } from "./types.js";

export const MAX_BODY_BYTES = 16 * 1024 * 1024;
export const CLIENT_LEFT = new StatorError(Code.Canceled, "the client left");

export interface JsonBody {
  value: unknown;
  text: string;
}

/** Reads a JSON body whatever its content type says. A byte order mark and gzip are fine. */
export async function readJsonBody(request: HttpRequest, maxDepth = Number.POSITIVE_INFINITY): Promise<JsonBody> {
  const bytes = await decompress(await readBytes(request), request.headers["content-encoding"]);
  const charset = charsetOf(bytes, request.headers["content-type"]);
  try {
    const text = decode(bytes, charset);
    if (!nestsDeeperThan(text, maxDepth)) return { value: JSON.parse(text), text };
  } catch (cause) {
    throw new StatorError(Code.InvalidArgument, `the body must be JSON in ${charset}: ${messageOf(cause)}`, { cause });
  }
  throw new StatorError(Code.InvalidArgument, `the body must nest at most ${maxDepth} levels deep, got more`);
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

function readBytes(request: HttpRequest): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const declared = Number(request.headers["content-length"]);
    if (declared > MAX_BODY_BYTES) return reject(tooLarge(String(declared)));
    const chunks: Buffer[] = [];
    let size = 0;
    // Past the limit the rest is read and dropped: closing the socket could lose the client its error.
    request.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= MAX_BODY_BYTES) chunks.push(chunk);
      else if (size - chunk.length <= MAX_BODY_BYTES) reject(tooLarge(`over ${size - 1}`));
    });
    request.once("end", () => resolve(Buffer.concat(chunks)));
    request.once("close", () => request.readableEnded || reject(CLIENT_LEFT));
  });
}

async function decompress(bytes: Buffer, encoding = "identity"): Promise<Buffer> {
  if (encoding.toLowerCase() === "identity") return bytes;
  if (encoding.toLowerCase() !== "gzip") throw invalid("Content-Encoding", "must be gzip or identity", encoding);
  try {
    return await promisify(gunzip)(bytes, { maxOutputLength: MAX_BODY_BYTES });
  } catch (cause) {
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
    ...headers,
    "content-type": "application/json",
    "content-length": Buffer.byteLength(text),
  });
  response.end(text);
}

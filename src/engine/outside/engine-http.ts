import { createParser } from "eventsource-parser";
import { Agent, type Dispatcher, request } from "undici";
import type { z } from "zod";
import { withAwakeTimeout } from "../../common/abort.js";
import { parseWith } from "../../common/parse-with.js";
import { Code, contextExceeded, messageOf, type Overflow, quote, StatorError } from "../../common/stator-error.js";

/** Large enough for a long prompt's logprobs, with the alternatives to each token. */
const MAX_REPLY_LENGTH = 2 ** 27;
const MAX_MESSAGE_LENGTH = 500;
const MAX_RETRY_SECONDS = 3600;
/** For calls that compute nothing. An engine that is silent for this long counts as dead. */
export const PROBE_TIMEOUT_MS = 10_000;

/** Servers close idle connections without notice, most of them after 5 s. */
const IDLE_MS = 2000;
/** A request may queue for long. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

/** Any other status is the engine's failure. */
const CODES: Record<number, Code> = {
  400: Code.InvalidArgument,
  401: Code.Unauthenticated,
  403: Code.Unauthenticated,
  404: Code.NotFound,
  413: Code.InvalidArgument,
  422: Code.InvalidArgument,
  429: Code.ResourceExhausted,
  501: Code.Unimplemented,
  502: Code.Unavailable,
  503: Code.Unavailable,
  504: Code.Unavailable,
  529: Code.ResourceExhausted,
};
/** How vLLM, llama-server and others say that a prompt is too long. vLLM has no code for it. */
const PAST_CONTEXT =
  /maximum (context|model) length|context length is only|exceeds the (available )?context|longer than the maximum/;
/** Where those messages have the sizes. Nine digits fit the protocol's fields. */
const CONTEXT_SIZE = /(?:context length is(?: only)?|model length of|context size) \(?(\d{1,9})\b/;
const PROMPT_SIZE = /(?:prompt \(length |request \()(\d{1,9})\b|\b(\d{1,9}) (?:input tokens|in the messages)/;
/** These happen before the engine sees the request, so the request cannot have caused them. */
const CONNECT_FAULTS = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH|UND_ERR_CONNECT_TIMEOUT)$/;

/** An outside engine's HTTP port. Every failure is a StatorError that names the engine. */
export class EngineHttp {
  readonly #once = new Agent({ ...NO_TIMEOUTS, pipelining: 0 });
  /** For answers, since a busy server is slow to accept a connection. */
  readonly #reusing = new Agent({ ...NO_TIMEOUTS, keepAliveTimeout: IDLE_MS, keepAliveMaxTimeout: IDLE_MS });
  readonly #headers: Record<string, string>;

  constructor(
    /** For messages. */
    readonly name: string,
    readonly url: string,
    private readonly apiKey: string | undefined,
  ) {
    this.#headers = { "content-type": "application/json", ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
  }

  /** A GET, or a POST if there is a `body`. Without a `signal`, it is a probe that must be answered soon. */
  async text(path: string, body?: object, signal?: AbortSignal): Promise<string> {
    const read = async (stop: AbortSignal): Promise<string> =>
      readText((await this.#open(this.#once, path, body, stop)).body);
    try {
      return await (signal ? read(signal) : withAwakeTimeout(PROBE_TIMEOUT_MS, undefined, read));
    } catch (error) {
      throw this.#failure(error);
    }
  }

  async json<Reply>(schema: z.ZodType<Reply>, path: string, body?: object, signal?: AbortSignal): Promise<Reply> {
    const text = await this.text(path, body, signal);
    try {
      return parseWith(schema, JSON.parse(text), "the reply");
    } catch (cause) {
      const message = `${this.url}${path} does not answer as ${this.name} does: ${messageOf(cause)}`;
      throw new StatorError(Code.FailedPrecondition, message, { cause });
    }
  }

  /** The server-sent events of a POST, parsed. Leaving the loop early ends the connection, and that stops the engine. */
  async *events<Chunk>(path: string, body: object, signal: AbortSignal): AsyncGenerator<Chunk> {
    const events: string[] = [];
    const parser = createParser({
      maxBufferSize: MAX_REPLY_LENGTH,
      onEvent: ({ data }) => events.push(data),
      onError: (error) => {
        if (error.type === "max-buffer-size-exceeded") throw error;
      },
    });
    const decoder = new TextDecoder();
    try {
      for await (const bytes of (await this.#open(this.#reusing, path, body, signal)).body) {
        parser.feed(decoder.decode(bytes, { stream: true }));
        for (const data of events.splice(0).filter((each) => each !== "[DONE]")) {
          const chunk = JSON.parse(data);
          if (chunk.error) throw this.#refusal(chunk.error.code, data);
          yield chunk;
        }
      }
    } catch (error) {
      throw this.#failure(error);
    }
  }

  async #open(
    dispatcher: Agent,
    path: string,
    body: object | undefined,
    signal: AbortSignal,
  ): Promise<Dispatcher.ResponseData> {
    const options = { dispatcher, headers: this.#headers, signal };
    const post = body && { method: "POST", body: JSON.stringify(body) };
    const response = await request(this.url + path, { ...options, ...post });
    if (response.statusCode !== 200)
      throw this.#refusal(
        response.statusCode,
        await readText(response.body),
        secondsIn(response.headers["retry-after"]),
      );
    return response;
  }

  #refusal(status: number, body: string, retryAfterSeconds?: number): StatorError {
    // A proxy may quote the key that it refuses, and the message goes to logs and clients.
    const message = messageIn(body, (text) => (this.apiKey ? text.replaceAll(this.apiKey, "[key]") : text));
    const told = `${this.name} answered ${status}: ${message}`;
    if (status === 400 && PAST_CONTEXT.test(message)) return contextExceeded("prompt", told, overflowIn(message));
    return new StatorError(CODES[status] ?? Code.Internal, told, { retryAfterSeconds });
  }

  #failure(cause: unknown): StatorError {
    if (cause instanceof StatorError) return cause;
    const code = String((cause as NodeJS.ErrnoException).code);
    return CONNECT_FAULTS.test(code)
      ? new StatorError(Code.Unavailable, `cannot reach ${this.name}: ${code}`, { cause })
      : new StatorError(Code.Internal, `${this.name} failed: ${messageOf(cause)}`, { cause });
  }
}

async function readText(body: AsyncIterable<Buffer>): Promise<string> {
  const pieces: Buffer[] = [];
  let length = 0;
  for await (const piece of body) {
    pieces.push(piece);
    length += piece.length;
    if (length > MAX_REPLY_LENGTH) throw new Error(`its reply is longer than ${MAX_REPLY_LENGTH} bytes`);
  }
  return Buffer.concat(pieces).toString();
}

/** The header has seconds or a date. */
function secondsIn(retryAfter: string | string[] | undefined): number | undefined {
  const seconds = Number(retryAfter) || (Date.parse(String(retryAfter)) - Date.now()) / 1000;
  return seconds > 0 ? Math.min(Math.ceil(seconds), MAX_RETRY_SECONDS) : undefined;
}

function overflowIn(message: string): Overflow | undefined {
  const contextLength = Number(CONTEXT_SIZE.exec(message)?.[1]);
  const promptTokens = Number(PROMPT_SIZE.exec(message)?.slice(1).join(""));
  // vLLM also refuses a prompt that fits by itself, but not with `max_tokens`. Its own words say that better.
  if (!(promptTokens >= contextLength)) return undefined;
  return { promptTokens, contextLength, isLowerBound: message.includes("at least") };
}

/** JSON may spell a key with escapes, so it is hidden both before and after parsing. */
function messageIn(raw: string, hideKey: (text: string) => string): string {
  const body = hideKey(raw);
  try {
    const { error, message } = JSON.parse(body);
    return hideKey(String(error?.message ?? message ?? error ?? quote(body))).slice(0, MAX_MESSAGE_LENGTH);
  } catch {
    return quote(body);
  }
}

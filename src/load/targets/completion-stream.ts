import { createParser } from "eventsource-parser";
import { quote } from "../../common/stator-error.js";
import { addPiece, RequestFailure, type TimedResponse, type Usage } from "./target.js";

export const MAX_EVENT_LENGTH = 2 ** 22;

/** What a chunk may hold. Checking each token's chunk with a schema would cost more than reading it. */
interface Chunk {
  choices?: { text?: unknown; delta?: Record<string, unknown> | null; finish_reason?: unknown }[] | null;
  usage?: { prompt_tokens?: unknown; completion_tokens?: unknown; prompt_tokens_details?: { cached_tokens?: unknown } };
  error?: unknown;
}

/** Reads the server-sent events of a chat or text completion. Its methods throw RequestFailures. */
export class CompletionStream {
  /** Whether `[DONE]` has come. */
  done = false;
  readonly #answer: TimedResponse = { text: "", tokenIds: [], arrivals: [] };
  readonly #decoder = new TextDecoder();
  readonly #parser = createParser({
    maxBufferSize: MAX_EVENT_LENGTH,
    onEvent: ({ data, event }) => this.#onEvent(data, event),
    onError: ({ type }) => {
      // The standard says to ignore the other faults, such as an unknown field.
      if (type !== "max-buffer-size-exceeded") return;
      throw new RequestFailure("bad response", `an event is longer than ${MAX_EVENT_LENGTH} characters`);
    },
  });
  #finished = false;
  #now = 0;

  push(bytes: Buffer, now: number): void {
    this.#now = now;
    this.#parser.feed(this.#decoder.decode(bytes, { stream: true }));
  }

  end(): TimedResponse {
    // Some servers leave out the last blank line.
    this.#parser.feed("\n\n");
    if (!this.done && !this.#finished) {
      throw new RequestFailure("cut short", "the stream ended with neither a finish_reason nor [DONE]");
    }
    // Tokens need not give any text.
    if (this.#answer.arrivals.length === 0) this.#answer.arrivals.push(this.#now);
    return this.#answer;
  }

  #onEvent(data: string, name: string | undefined): void {
    if (name === "error") throw new RequestFailure("error event", errorMessageIn(data));
    if (this.done || data === "" || name === "ping") return;
    this.done = data.startsWith("[DONE]");
    if (this.done) return;
    const { choices, usage, error } = parseChunk(data);
    if (error) throw new RequestFailure("error event", errorMessageIn(data));
    const choice = choices?.[0];
    const text = choice?.text || choice?.delta?.content;
    if (typeof text === "string" && text !== "") addPiece(this.#answer, text, this.#now);
    // Thoughts are tokens too, but no part of the answer that a next turn repeats.
    else if (choice?.delta?.reasoning_content || choice?.delta?.reasoning) addPiece(this.#answer, "", this.#now);
    if (choice?.finish_reason) this.#finished = true;
    if (usage) this.#answer.usage = usageOf(usage);
  }
}

function parseChunk(data: string): Chunk {
  try {
    return JSON.parse(data) ?? {};
  } catch {
    throw new RequestFailure("bad response", `an event must be JSON, got ${quote(data)}`);
  }
}

function usageOf(usage: NonNullable<Chunk["usage"]>): Usage | undefined {
  const promptTokens = countOf(usage.prompt_tokens);
  const outputTokens = countOf(usage.completion_tokens);
  if (promptTokens === undefined || outputTokens === undefined) return undefined;
  return { promptTokens, outputTokens, cachedTokens: countOf(usage.prompt_tokens_details?.cached_tokens) };
}

function countOf(value: unknown): number | undefined {
  return typeof value === "number" && Number.isSafeInteger(value) && value >= 0 ? value : undefined;
}

/** The message of an OpenAI error body, or else the body itself. */
export function errorMessageIn(body: string): string {
  try {
    const { error, message } = JSON.parse(body);
    return [error?.message, error, message].find((text) => typeof text === "string") ?? body;
  } catch {
    return body.trim();
  }
}

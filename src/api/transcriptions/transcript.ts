import { StatorError } from "../../common/stator-error.js";
import type { Segment } from "../../rpc/transcribe.js";
import type { StreamEncoder, WholeEncoder } from "../dialect.js";
import { errorBody } from "../openai/error-body.js";
import type { Format } from "./parse-form.js";

/** Languages that are written with no spaces between words. */
const UNSPACED = ["zh", "yue", "ja", "th", "lo", "km", "my", "bo"];
const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });

/** The segments of one request so far, and OpenAI's responses for them. */
export class Transcript {
  readonly #segments: Segment[] = [];
  #text = "";

  /** Gives what that adds to the text. */
  add(segment: Segment): string {
    const { text, language } = segment;
    const delta = text && this.#text && !UNSPACED.includes(language) ? ` ${text}` : text;
    this.#segments.push(segment);
    this.#text += delta;
    return delta;
  }

  streamEncoder(): StreamEncoder {
    return {
      encode: ({ text }) => (text ? event({ type: "transcript.text.delta", delta: text }) : ""),
      end: () => `${event({ type: "transcript.text.done", text: this.#text })}data: [DONE]\n\n`,
      fail: (error) => event(errorBody(StatorError.from(error))),
    };
  }

  wholeEncoder(format: Format): WholeEncoder {
    return {
      add: ({ text = "" }) => text.length,
      end: () => (format === "text" ? `${this.#text}\n` : JSON.stringify(this.#json(format === "verbose_json"))),
    };
  }

  #json(isVerbose: boolean): object {
    const duration = (this.#segments.at(-1)?.endMs ?? 0) / 1000;
    const plain = { text: this.#text, usage: { type: "duration", seconds: Math.ceil(duration) } };
    if (!isVerbose) return plain;
    const spoken = this.#segments.filter(({ text }) => text);
    const segments = spoken.map(({ startMs, endMs, text, tokenIds }, id) => {
      return { id, start: startMs / 1000, end: endMs / 1000, text, tokens: tokenIds };
    });
    const language = nameOf((spoken[0] ?? this.#segments[0])?.language ?? "");
    return { task: "transcribe", language, duration, ...plain, segments };
  }
}

/** As OpenAI names it, such as "spanish". */
function nameOf(code: string): string {
  return /^[a-z]{2,3}$/.test(code) ? LANGUAGE_NAMES.of(code)!.toLowerCase() : code;
}

function event(data: object): string {
  return `data: ${JSON.stringify(data)}\n\n`;
}

import { isUtf8 } from "node:buffer";
import type { OutputInit } from "../../rpc/generate/types.js";

type Score = NonNullable<OutputInit["logprobs"]>[number];

/** Writes one choice's log probabilities. It keeps them as JSON, which takes far less memory than objects do. */
export interface ScoreWriter {
  /** Returns how many characters that added. */
  add(output: OutputInit): number;
  /** The JSON of what has been added since the last call. */
  take(): string;
}

const LEAST_LOGPROB = -9999;
const NO_BYTES = new Uint8Array();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class ChatScores implements ScoreWriter {
  #items = "";

  add({ logprobs = [] }: OutputInit): number {
    const before = this.#items.length;
    for (const score of logprobs) this.#items += `,${chatScoreJson(score)}`;
    return this.#items.length - before;
  }

  take(): string {
    const json = `{"content":[${this.#items.slice(1)}],"refusal":null}`;
    this.#items = "";
    return json;
  }
}

/** Offsets count the characters, by code point, of the choice's text. */
export class CompletionScores implements ScoreWriter {
  #columns = { tokens: "", token_logprobs: "", top_logprobs: "", text_offset: "" };
  #offset = 0;

  add({ promptText, promptLogprobs = [], logprobs = [] }: OutputInit): number {
    const before = this.#size;
    if (promptText) {
      // Counted back from its end, since the tokenizer may have put a token or a space before the text.
      this.#offset = charactersIn(Buffer.from(promptText));
      for (const { piece } of promptLogprobs) this.#offset -= charactersIn(piece);
    }
    for (const score of promptLogprobs) this.#push(score);
    for (const score of logprobs) this.#push(score);
    return this.#size - before;
  }

  take(): string {
    const fields = Object.entries(this.#columns).map(([name, items]) => `"${name}":[${items.slice(1)}]`);
    this.#columns = { tokens: "", token_logprobs: "", top_logprobs: "", text_offset: "" };
    return `{${fields}}`;
  }

  get #size(): number {
    return Object.values(this.#columns).reduce((sum, items) => sum + items.length, 0);
  }

  #push(score: Score): void {
    const columns = this.#columns;
    // Nothing comes before a prompt's first token to score it by.
    const scored = score.logprob !== undefined;
    const isMidCharacter = continuesCharacter(score.piece?.[0] ?? 0);
    columns.tokens += `,${nameOf(score)}`;
    columns.token_logprobs += `,${scored ? logprobOf(score) : null}`;
    columns.top_logprobs += `,${scored ? likeliest(score) : null}`;
    columns.text_offset += `,${Math.max(0, this.#offset - Number(isMidCharacter))}`;
    this.#offset += charactersIn(score.piece);
  }
}

export function chatScoreJson(score: Score): string {
  const top = (score.top ?? []).map((other) => `{${chatFields(other)}}`);
  return `{${chatFields(score)},"top_logprobs":[${top}]}`;
}

function chatFields(score: Score): string {
  return `"token":${nameOf(score)},"logprob":${logprobOf(score)},"bytes":[${(score.piece ?? NO_BYTES).join()}]`;
}

/** OpenAI lists the token itself too. If two tokens have the same text, the likelier is kept. */
function likeliest(score: Score): string {
  const entries = new Map<string, string>();
  for (const each of [...(score.top ?? []), score]) {
    const name = nameOf(each);
    if (!entries.has(name)) entries.set(name, `${name}:${logprobOf(each)}`);
  }
  return `{${[...entries.values()]}}`;
}

/** As JSON. A token that is part of a character is spelled out, so that no two such look alike. */
function nameOf({ piece = NO_BYTES }: Score): string {
  if (isUtf8(piece)) return JSON.stringify(decoder.decode(piece));
  return JSON.stringify(`bytes:${Buffer.from(piece).toString("hex").replace(/../g, "\\x$&")}`);
}

/** JSON has no infinity and no NaN, whatever a worker sends. */
function logprobOf({ logprob = LEAST_LOGPROB }: Score): number {
  return logprob > LEAST_LOGPROB ? Math.min(logprob, 0) : LEAST_LOGPROB;
}

function continuesCharacter(byte: number): boolean {
  return (byte & 0xc0) === 0x80;
}

function charactersIn(bytes: Uint8Array = NO_BYTES): number {
  return bytes.reduce((count, byte) => count + Number(!continuesCharacter(byte)), 0);
}

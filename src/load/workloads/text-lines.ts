import { TextDecoder } from "node:util";
import { invalid } from "../../common/stator-error.js";

export const MAX_LINE_LENGTH = 2 ** 20;

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** The numbered lines of UTF-8 or UTF-16 text, with any system's line ends. `name` is for errors. */
export async function* textLines(chunks: Chunks, name: string): AsyncGenerator<{ number: number; line: string }> {
  let number = 1;
  let pending = "";
  const checkLength = ({ length }: string): void => {
    if (length <= MAX_LINE_LENGTH) return;
    throw invalid(`${name} line ${number}`, `must have at most ${MAX_LINE_LENGTH} characters`, length);
  };
  for await (const text of decode(chunks)) {
    // A CR at the very end may be half of a CRLF, so it waits.
    const lines = (pending + text).split(/\r\n|\n|\r(?!$)/);
    pending = lines.pop()!;
    for (const line of lines) {
      checkLength(line);
      yield { number: number++, line };
    }
    checkLength(pending);
  }
  if (pending !== "") yield { number, line: pending.replace(/\r$/, "") };
}

async function* decode(chunks: Chunks): AsyncGenerator<string> {
  let decoder: TextDecoder | undefined;
  for await (const chunk of chunks) {
    if (chunk.length === 0) continue;
    decoder ??= new TextDecoder(encodingOf(chunk));
    yield decoder.decode(chunk, { stream: true });
  }
  if (decoder) yield decoder.decode();
}

/** PowerShell redirects in UTF-16. The first byte of its byte order mark is one that UTF-8 never has. */
export function encodingOf([first]: Uint8Array): string {
  return first === 0xff ? "utf-16le" : first === 0xfe ? "utf-16be" : "utf-8";
}

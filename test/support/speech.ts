import { execFileSync } from "node:child_process";
import { findProgram } from "./programs.js";

/** Slower than the default, which a small speech model mishears more often. */
const WORDS_PER_MINUTE = "140";

/** A WAV file of `text` read aloud. Guard its callers with `lacks("espeak-ng")`. */
export function speak(text: string, voice: string = "en-us"): Buffer {
  const args = ["--stdout", "-v", voice, "-s", WORDS_PER_MINUTE];
  return execFileSync(findProgram("espeak-ng") ?? "espeak-ng", args, { input: text, maxBuffer: 2 ** 26 });
}

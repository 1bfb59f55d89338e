import { invalid } from "../common/stator-error.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { TranscribeRequest } from "../gen/stator/v1/transcribe_pb.js";
import { checkCount } from "./request-limits.js";

/** OpenAI's limit. */
export const MAX_AUDIO_BYTES = 25 * 1024 * 1024;
/** Of a form or a message, which has other fields beside the file. */
export const MAX_TRANSCRIBE_BYTES = MAX_AUDIO_BYTES + 1024 * 1024;
const MAX_PROMPT_LENGTH = 16_384;

/** Checks what can be checked without knowing the model. */
export function checkTranscribeRequest({ audio, prompt }: TranscribeRequest): void {
  if (audio.length === 0) throw invalid("audio", "must have at least 1 byte", 0);
  checkCount("audio", audio.length, MAX_AUDIO_BYTES, "bytes");
  checkCount("prompt", prompt.length, MAX_PROMPT_LENGTH, "characters");
}

/** The request's language as the card spells it. Empty if the model is to tell it. */
export function languageOf({ language }: TranscribeRequest, { languages }: ModelCard): string {
  const code = language.trim().split(/[-_]/, 1)[0]!.toLowerCase();
  if (language.trim() === "" || code === "auto") return "";
  if (languages.length === 0 || languages.includes(code)) return code;
  throw invalid("language", `must be a code that the model knows (${languages.toSorted().join(", ")})`, language);
}

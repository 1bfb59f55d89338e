import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { parseConfigFile } from "../../model/config-fields.js";

/** What a Whisper checkpoint's generation config says about decoding. Every number is a token id. */
export interface TranscriptionRules {
  start: number;
  /** By code, such as "es". One of them follows `start`. Empty for a checkpoint that knows only English. */
  languages: Record<string, number>;
  /** Ends the prompt: transcribe rather than translate, without timestamps. */
  task: number[];
  /** Ids below this one are text, and those above it are markers. */
  end: number;
  suppressed: number[];
  /** Suppressed as the first token only. */
  suppressedFirst: number[];
}

export function readTranscriptionRules(directory: string, vocabSize: number): Promise<TranscriptionRules> {
  const token = z
    .int()
    .min(0)
    .max(vocabSize - 1);
  const common = z.object({
    decoder_start_token_id: token,
    eos_token_id: token,
    no_timestamps_token_id: token,
    suppress_tokens: z.array(token).nullish(),
    begin_suppress_tokens: z.array(token).nullish(),
  });
  const multilingual = z.object({
    lang_to_id: z.record(z.string(), token),
    task_to_id: z.object({ transcribe: token }),
  });

  return parseConfigFile(directory, "generation_config.json", (config) => {
    config.requireNeutral({ repetition_penalty: 1, no_repeat_ngram_size: 0 });
    const tokens = parseWith(common, config.values, "config");
    const choices = config.flag("is_multilingual", config.values.lang_to_id != null)
      ? parseWith(multilingual, config.values, "config")
      : undefined;
    return {
      start: tokens.decoder_start_token_id,
      languages: Object.fromEntries(
        Object.entries(choices?.lang_to_id ?? {}).map(([marker, id]) => [marker.replace(/^<\||\|>$/g, ""), id]),
      ),
      task: [...(choices ? [choices.task_to_id.transcribe] : []), tokens.no_timestamps_token_id],
      end: tokens.eos_token_id,
      suppressed: tokens.suppress_tokens ?? [],
      suppressedFirst: tokens.begin_suppress_tokens ?? [],
    };
  });
}

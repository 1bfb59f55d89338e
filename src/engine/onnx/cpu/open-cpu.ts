import type { Drafter } from "../../speculation/drafter.js";
import { NGRAM_DRAFTER } from "../../speculation/ngram-drafter.js";
import type { ConvertedModel } from "../convert/convert.js";
import { DecoderSession } from "./decoder-session.js";
import { ModelDrafter } from "./model-drafter.js";
import { OnnxRunner, type OnnxRunnerOptions } from "./onnx-runner.js";
import { prepack } from "./prepacked.js";

/** What guesses for speculative decoding. Plain data, so that it can be posted to another thread. */
export type DraftSource = "ngram" | ConvertedModel;

type Options = OnnxRunnerOptions & { warn: (message: string) => void };

export async function openCpuRunner({ warn, ...options }: Options): Promise<OnnxRunner> {
  return new OnnxRunner({ ...options, savedGraph: await prepack(options.model, warn) });
}

export async function openDrafter(source: DraftSource, options: Omit<Options, "model">): Promise<Drafter> {
  if (source === "ngram") return NGRAM_DRAFTER;
  const { threads, spin, sampledVocabSize, warn } = options;
  const session = new DecoderSession(source, { threads, spin, savedGraph: await prepack(source, warn) });
  return new ModelDrafter(session, source.architecture, sampledVocabSize);
}

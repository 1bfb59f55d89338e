import { messageOf } from "../../../common/stator-error.js";
import type { Drafter } from "../../speculation/drafter.js";
import { NGRAM_DRAFTER } from "../../speculation/ngram-drafter.js";
import type { ConvertedModel } from "../convert/convert.js";
import { type Decoder, DecoderSession } from "./decoder-session.js";
import { ElasticDecoder } from "./elastic-decoder.js";
import { ModelDrafter } from "./model-drafter.js";
import { Neighbours } from "./neighbours.js";
import { OnnxRunner, type OnnxRunnerOptions } from "./onnx-runner.js";
import { prepack } from "./prepacked.js";

/** What guesses for speculative decoding. Plain data, so that it can be posted to another thread. */
export type DraftSource = "ngram" | ConvertedModel;

export interface CpuOptions extends Omit<OnnxRunnerOptions, "model" | "provider"> {
  /** The threads to use while no other worker on the host computes. */
  maxThreads?: number | undefined;
  warn: (message: string) => void;
}

/** One for a model and its draft model, which must not take each other for neighbours. */
let neighbours: Neighbours | undefined;

export async function openCpuRunner(model: ConvertedModel, options: CpuOptions): Promise<OnnxRunner> {
  return new OnnxRunner({ ...options, model }, await openDecoder(model, options));
}

export async function openDrafter(source: DraftSource, options: CpuOptions): Promise<Drafter> {
  if (source === "ngram") return NGRAM_DRAFTER;
  return new ModelDrafter(await openDecoder(source, options), source.spec, options.sampledVocabSize);
}

async function openDecoder(model: ConvertedModel, options: CpuOptions): Promise<Decoder> {
  const { threads, maxThreads = threads, spin, warn } = options;
  const savedGraph = await prepack(model, warn);
  const onShare = new DecoderSession(model, { threads, spin, savedGraph });
  // Without the saved graph, a second session would copy the weights again.
  if (maxThreads <= threads || !savedGraph) return onShare;
  try {
    neighbours ??= new Neighbours();
  } catch (error) {
    warn(`this worker keeps to its share of the cores: ${messageOf(error)}`);
    return onShare;
  }
  return new ElasticDecoder(onShare, new DecoderSession(model, { threads: maxThreads, spin, savedGraph }), neighbours);
}

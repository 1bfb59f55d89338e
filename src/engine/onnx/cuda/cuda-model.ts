import type { Checkpoint } from "../../../model/checkpoint.js";
import type { DecoderSpec } from "../../../model/decoder-spec.js";
import {
  type ConvertedModel,
  convertCheckpoint,
  convertFirstLayers,
  type DecoderOptions,
  identifyCheckpoint,
  storedPrecision,
  type WorkerPrecision,
} from "../convert/convert.js";
import type { HalfType } from "./kernels.js";
import { checkpointWeights, convertedWeights, type StoredWeights } from "./stored-weights.js";

/** Their published weights give values past 65,504 on real text, which a short test with random ids may not show. */
const OVERFLOW_F16 = ["gemma2", "gemma3_text", "gpt_oss"];

/** What a CUDA worker loads. Plain data, so that it can be posted to another thread. */
export interface CudaModel extends Pick<ConvertedModel, "fingerprint" | "spec" | "architecture"> {
  weights: StoredWeights;
  /** The first to be tried. */
  half: HalfType;
  /** The start of the model, for the CPU to compute in the self-test. */
  firstLayers: ConvertedModel;
}

/** Quantized weights are those that a CPU worker converts. Others are read from the checkpoint as it is. */
export async function prepareCudaModel(
  checkpoint: Checkpoint,
  { precision, ...hooks }: Omit<DecoderOptions, "precision"> & { precision: WorkerPrecision },
): Promise<CudaModel> {
  const stored = storedPrecision(precision);
  let source: { spec: DecoderSpec; fingerprint: string; weights: StoredWeights };
  if (stored === "f32") {
    const { spec, fingerprint, tensors } = await identifyCheckpoint(checkpoint, hooks);
    source = { spec, fingerprint, weights: checkpointWeights(tensors) };
  } else {
    const converted = await convertCheckpoint(checkpoint, { ...hooks, precision: stored });
    source = { spec: converted.spec, fingerprint: converted.fingerprint, weights: convertedWeights(converted) };
  }
  const { architecture } = source.spec;
  const testPrecision = stored === "q4" ? "q4" : "q8";
  return {
    ...source,
    architecture,
    half: precision === "bf16" || OVERFLOW_F16.includes(architecture.family) ? "bf16" : "f16",
    firstLayers: await convertFirstLayers(checkpoint, source.spec, { ...hooks, precision: testPrecision }),
  };
}

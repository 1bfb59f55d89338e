import { invalid } from "../../common/stator-error.js";
import type { ConversionSize } from "../../engine/onnx/convert/convert.js";
import { convertCheckpoint, sizeConversion, storedPrecision } from "../../engine/onnx/convert/convert.js";
import type { ConvertOptions } from "../../engine/onnx/convert/convert-graph.js";
import { atLeastQ8, type Precision } from "../../engine/onnx/convert/weighted-graph.js";
import type { DraftSource } from "../../engine/onnx/cpu/open-cpu.js";
import type { Device } from "../../engine/onnx/devices.js";
import { readDecoderSpec } from "../../model/architecture.js";
import { openCheckpoint } from "../../model/checkpoint.js";
import { type DecoderSpec, isHybrid } from "../../model/decoder-spec.js";
import { type ModelText, readModelText } from "../model-text.js";
import type { SizeOptions } from "./definition.js";

/** Models of one family may differ in a few special tokens, which only costs some guesses. */
const MOST_OTHER_TOKENS = 0.01;
const NO_WAY_BACK = "a hybrid model's state cannot go back past a wrong guess";

/** Undefined unless a draft model will run. It downloads no weights. */
export async function sizeDraft(options: SizeOptions, spec: DecoderSpec): Promise<ConversionSize | undefined> {
  const { draftModel, speculate, device = "cpu" } = options;
  if (draftModel && speculate) throw invalid("--speculate", "cannot be given with --draft-model", speculate);
  if (!draftModel || whyNotSpeculate(device, spec)) return undefined;
  const size = await sizeConversion(await openCheckpoint(draftModel, { weights: false }), precisionOf(options));
  if (isHybrid(size.spec)) throw invalid("--draft-model", `cannot be a hybrid model: ${NO_WAY_BACK}`, draftModel);
  return size;
}

/** Undefined if this model can speculate on this device. */
export function whyNotSpeculate(device: Device, spec: DecoderSpec): string | undefined {
  if (device !== "cpu") return "only the CPU speculates";
  return isHybrid(spec) ? NO_WAY_BACK : undefined;
}

/** Downloads and converts any draft model. `vocabSize` is the count of tokens that a sequence may hold. */
export async function prepareDraft(
  options: SizeOptions,
  { text }: ModelText,
  vocabSize: number,
  hooks: Omit<ConvertOptions, "precision">,
): Promise<DraftSource | undefined> {
  const { draftModel, speculate } = options;
  if (!draftModel) return speculate;
  const { directory } = await openCheckpoint(draftModel, { ...hooks, weights: false });
  const [{ architecture }, own] = [await readDecoderSpec(directory), (await readModelText(directory)).text];
  let others = 0;
  for (let id = 0; id < vocabSize; id++) {
    if (id >= own.vocabSize || Buffer.compare(own.tokenBytes(id), text.tokenBytes(id)) !== 0) others++;
  }
  if (architecture.vocabSize < vocabSize || others > MOST_OTHER_TOKENS * vocabSize) {
    const has = `it has ${architecture.vocabSize}, and ${others} differ`;
    throw invalid("--draft-model", `must have the model's ${vocabSize} tokens (${has})`, draftModel);
  }
  const checkpoint = await openCheckpoint(draftModel, { ...hooks, weights: true });
  return convertCheckpoint(checkpoint, { ...hooks, precision: precisionOf(options) });
}

/** At 4 bits a small model guesses much worse. */
function precisionOf({ precision }: SizeOptions): Precision {
  return atLeastQ8(storedPrecision(precision));
}

import type { DiskUse } from "../../common/capacity.js";
import { sizeConversion, storedPrecision } from "../../engine/onnx/convert/convert.js";
import { defaultPrecision } from "../../engine/onnx/devices.js";
import { blockBytesOf, CHECKPOINT_INTERVAL, sequenceShapeOf } from "../../engine/onnx/kv-shape.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { type DecoderSpec, isHybrid } from "../../model/decoder-spec.js";
import { DEFAULT_BLOCK_SIZE, type SizeOptions } from "./definition.js";
import { sizeDraft } from "./onnx-speculation.js";

/** What a language model takes once converted, with any draft model. */
export interface ModelSize {
  spec: DecoderSpec;
  /** None if a GPU holds them, or if they need not fit. */
  hostWeightBytes: number;
  blockSize: number;
  /** In f32, with the token's share of any checkpoint. */
  bytesPerToken: number;
  disk: DiskUse[];
}

/** It downloads no weights. */
export async function sizeModel(checkpoint: Checkpoint, options: SizeOptions): Promise<ModelSize> {
  const { device = "cpu", overcommit } = options;
  const precision = storedPrecision(options.precision ?? defaultPrecision(device));
  const own = await sizeConversion(checkpoint, precision);
  const { spec } = own;
  const draft = await sizeDraft(options, spec);
  const sizes = draft ? [own, draft] : [own];
  const blockSize = options.blockSize ?? (isHybrid(spec) ? CHECKPOINT_INTERVAL : DEFAULT_BLOCK_SIZE);
  const blockBytes = sizes.reduce((sum, size) => sum + blockBytesOf(sequenceShapeOf(size.spec), blockSize), 0);
  return {
    spec,
    hostWeightBytes: overcommit || device !== "cpu" ? 0 : sizes.reduce((sum, size) => sum + size.residentBytes, 0),
    blockSize,
    bytesPerToken: blockBytes / blockSize,
    // CUDA reads weights that are not quantized from the checkpoint.
    disk: device === "cuda" && precision === "f32" ? [] : sizes.map(({ disk }) => disk),
  };
}

import { ENCODER_MEDIA_OPTIONS } from "../cli/options/media-options.js";
import type { Values } from "../cli/options/option-spec.js";
import { SERVER_OPTIONS, WORKER_OPTIONS, WORKER_PLACE_OPTIONS } from "../cli/options/options.js";
import { storedPrecision } from "../engine/onnx/convert/convert.js";
import type { EncoderOptions } from "../multimodal/encoder.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { runModelServer, shareOfCores } from "./model-server.js";
import { endpointOf, listenOptions, withMesh } from "./server-setup.js";

const { model, servedModelName, precision, threads } = WORKER_OPTIONS;

export const ENCODER_COMMAND_OPTIONS = {
  model,
  servedModelName,
  endpoint: { ...WORKER_OPTIONS.endpoint, help: "where it registers (default: dyn://NAMESPACE.encoder.generate)" },
  precision,
  threads,
  workersOnHost: WORKER_PLACE_OPTIONS.workersOnHost,
  ...ENCODER_MEDIA_OPTIONS,
  ...SERVER_OPTIONS,
};
type EncoderValues = Values<typeof ENCODER_COMMAND_OPTIONS>;

export function encoderOptionsOf(values: EncoderValues): EncoderOptions {
  return {
    ...values,
    ...shareOfCores(values),
    precision: storedPrecision(values.precision),
    endpoint: endpointOf(values, "encoder"),
    limits: {
      maxPixels: values.mediaMaxPixels,
      maxSeconds: values.mediaMaxSeconds,
      timeoutMs: values.mediaTimeout * 1000,
    },
    cacheBytes: values.embeddingCacheBytes,
    listen: listenOptions(values, 0),
  };
}

export async function runEncoder(values: EncoderValues): Promise<void> {
  const options = { ...encoderOptionsOf(values), onProgress: createProgressDisplay() };
  // Only here, so that no other process loads the image library.
  const { Encoder } = await import("../multimodal/encoder.js");
  await withMesh("encoder", values, async (mesh) => runModelServer(await Encoder.listen(mesh, options)));
}

import { spawnSync } from "node:child_process";
import { prepareMediaModels } from "../../src/multimodal/media-models.js";
import { createProgressDisplay } from "../../src/telemetry/progress-display.js";
import { prepareOnnxModel } from "../../src/worker/engines/onnx.js";
import { findProgram, TOOLS } from "./programs.js";
import { MODEL, SPEECH_MODEL, VISION_MODEL } from "./stator-process.js";

/** Does the slow first-run work once, outside any test's time limit. */
export default async function setUp() {
  const missing = ["consul", "grpcurl"].filter((name) => !findProgram(name));
  const installer = ["micromamba", "mamba", "conda"].map(findProgram).find(Boolean);
  if (missing.length > 0 && installer) {
    console.error(`Installing ${missing.join(" and ")} from conda-forge`);
    const args = ["create", "-y", "-q", "-p", TOOLS, "--override-channels", "-c", "conda-forge", "consul", "grpcurl"];
    spawnSync(installer, args, { stdio: "inherit" });
  }
  const onProgress = createProgressDisplay();
  for (const [model, precision] of [
    [MODEL, "f32"],
    [MODEL, "q8"],
    [VISION_MODEL, "f32"],
  ] as const) {
    await prepareOnnxModel({ model, precision }, onProgress);
  }
  await prepareMediaModels({
    model: VISION_MODEL,
    audioModel: SPEECH_MODEL,
    precision: "f32",
    videoFrames: 1,
    onProgress,
  });
}

import { spawnSync } from "node:child_process";
import { createProgressDisplay } from "../../src/cli/progress-display.js";
import { prepareModel } from "../../src/worker/load-model.js";
import { findProgram, TOOLS } from "./programs.js";
import { MODEL } from "./stator-process.js";

/** Does the slow first-run work once, outside any test's time limit. */
export default async function setUp() {
  const missing = ["consul", "grpcurl"].filter((name) => !findProgram(name));
  const installer = ["micromamba", "mamba", "conda"].map(findProgram).find(Boolean);
  if (missing.length > 0 && installer) {
    console.error(`Installing ${missing.join(" and ")} from conda-forge`);
    const args = ["create", "-y", "-q", "-p", TOOLS, "--override-channels", "-c", "conda-forge", "consul", "grpcurl"];
    spawnSync(installer, args, { stdio: "inherit" });
  }
  for (const precision of ["f32", "q8"] as const) {
    await prepareModel({ model: MODEL, engine: "onnx", precision }, createProgressDisplay());
  }
}

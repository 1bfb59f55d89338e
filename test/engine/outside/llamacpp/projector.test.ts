import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { LLAMACPP_LAUNCHER } from "../../../../src/engine/outside/llamacpp/launch.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";

test.each([
  ["Smol-256M-Q8_0.gguf", "mmproj-Smol-256M-f16.gguf", true],
  ["smol.gguf", "mmproj-smol.gguf", true],
  ["Big-UD-Q4_K_XL-00001-of-00002.gguf", "big.mmproj-BF16.gguf", true],
  // These may be another model's.
  ["Smol-256M-Q8_0.gguf", "mmproj-Smol-500M-Q8_0.gguf", false],
  ["Smol-256M-Q8_0.gguf", "mmproj-F16.gguf", false],
  ["Smol-256M-Q8_0.gguf", "mmproj-Smol-256M-f16.gguf.part", false],
])("%s is launched with %s: %s", async (model, other, isUsed) => {
  const folder = scratchFolder();
  for (const file of [model, other]) writeFileSync(join(folder, file), "");
  const { flags } = await LLAMACPP_LAUNCHER.plan({ model: join(folder, model), task: "generate" });
  expect(flags["--mmproj"]).toBe(isUsed ? join(folder, other) : undefined);
});

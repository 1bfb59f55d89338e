import { z } from "zod";
import { invalid, messageOf } from "../../common/stator-error.js";
import { probeCuda } from "../../engine/onnx/cuda/probe-cuda.js";
import { installCuda } from "../../install/install-cuda.js";
import { readHubSettings } from "../../model/hub/settings.js";
import { createProgressDisplay } from "../../telemetry/progress-display.js";
import { option, type Values } from "../options/option-spec.js";

export const INSTALL_OPTIONS = {
  all: option(z.boolean().default(false), "", "fetch NVIDIA's libraries even if the system has them"),
  mirror: option(
    z.url({ protocol: /^https?$/ }).default("https://files.pythonhosted.org/packages"),
    "url",
    "where the Python Package Index's files are",
  ),
};

export async function runInstall({ all, mirror }: Values<typeof INSTALL_OPTIONS>, what: string): Promise<void> {
  if (what !== "cuda") throw invalid("what to install", 'must be "cuda"', what);
  const { proxy, stallTimeoutMs, retryDelayMs } = readHubSettings();
  const source = { endpoint: mirror.replace(/\/+$/, ""), proxy, stallTimeoutMs, retryDelayMs };
  const libraries = await installCuda({ source, all, onProgress: createProgressDisplay() });
  for (const { title, place } of libraries) process.stdout.write(`Using ${title} from ${place}\n`);
  try {
    process.stdout.write(`${probeCuda().name} is ready: stator up --device cuda\n`);
  } catch (error) {
    // An image is often built on a machine that has no GPU, so this is no failure.
    process.stderr.write(`warning: ${messageOf(error)}\n`);
  }
}

import { existsSync } from "node:fs";
import { copyFile, mkdir, rename } from "node:fs/promises";
import { join } from "node:path";
import { requireDisk } from "../common/capacity.js";
import { withFileLock } from "../common/file-lock.js";
import type { ProgressListener } from "../common/progress.js";
import { shippedLibrary } from "../engine/onnx/c-api/ort-api.js";
import { checkPlatform, cudaFolder, isInstalled, isOnSystem, RUNTIME_FILE } from "../engine/onnx/cuda/libraries.js";
import { NVIDIA_WHEELS, PROVIDER_WHEEL, type Wheel } from "../engine/onnx/cuda/wheels.js";
import { installWheel, type Source } from "./install-wheel.js";

/** The libraries are about this many times their wheels' size. */
const UNPACKED_RATIO = 1.5;

export interface CudaInstall {
  source: Source;
  /** Whether to fetch NVIDIA's libraries even where the system has them. */
  all: boolean;
  onProgress: ProgressListener;
}

/** Fetches what `--device cuda` lacks, but for the driver. Gives where each library then is. */
export async function installCuda(
  { source, all, onProgress }: CudaInstall,
  wheels: readonly Wheel[] = [PROVIDER_WHEEL, ...NVIDIA_WHEELS],
): Promise<{ title: string; place: string }[]> {
  checkPlatform();
  const folder = cudaFolder();
  await mkdir(folder, { recursive: true });
  await withFileLock(`${folder}.lock`, async () => {
    const isWanted = (wheel: Wheel): boolean => all || wheel === PROVIDER_WHEEL || !isOnSystem(wheel);
    const missing = wheels.filter((wheel) => !isInstalled(wheel) && isWanted(wheel));
    const sizes = missing.map(({ size }) => size);
    const bytes = UNPACKED_RATIO * sizes.reduce((sum, size) => sum + size, 0) + Math.max(0, ...sizes);
    const advice = "set STATOR_CACHE to a folder on another disk";
    await requireDisk([{ folder, bytes, purpose: "for CUDA's libraries", advice }]);
    for (const wheel of missing) await installWheel(wheel, folder, source, onProgress);
    const runtime = join(folder, RUNTIME_FILE);
    if (existsSync(runtime)) return;
    await copyFile(shippedLibrary(), `${runtime}.partial`);
    await rename(`${runtime}.partial`, runtime);
  });
  return wheels.map((wheel) => ({ title: wheel.title, place: isInstalled(wheel) ? folder : "the system" }));
}

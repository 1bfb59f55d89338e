// Where CUDA's libraries come from. `stator install cuda` fills the folder, and a worker loads from it.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { LibraryHandle } from "koffi";
import { cacheFolder } from "../../../common/cache-folder.js";
import { koffi } from "../../../common/native.js";
import { Code, messageOf, StatorError } from "../../../common/stator-error.js";
import { PROVIDER_VERSION, PROVIDER_WHEEL, type Wheel } from "./wheels.js";

/** ONNX Runtime looks for a provider only beside its own library, so the folder has a copy of that. */
export const RUNTIME_FILE = "libonnxruntime.so.1";

/** A provider works with one version of ONNX Runtime. */
export function cudaFolder(): string {
  return join(cacheFolder(), "cuda", PROVIDER_VERSION);
}

/** Holding a library keeps it mapped. */
const loaded = new Map<string, LibraryHandle>();

export function isInstalled({ files }: Wheel): boolean {
  return files.every((file) => existsSync(join(cudaFolder(), file)));
}

/**
 * Loads the wheel's library from the folder, or else the system's. Whatever asks for it by name later, as the provider
 * does, gets the one that is loaded.
 */
export function loadWheel(wheel: Wheel): LibraryHandle {
  const { title, files, preload } = wheel;
  try {
    if (!isInstalled(wheel)) return load(files.at(-1)!);
    if (preload) load(join(cudaFolder(), preload));
    return load(join(cudaFolder(), files.at(-1)!));
  } catch (cause) {
    throw lacks(title, "Run `stator install cuda`", cause);
  }
}

/** Whether the system's loader finds the wheel's library. */
export function isOnSystem({ files }: Wheel): boolean {
  try {
    return Boolean(load(files.at(-1)!));
  } catch {
    return false;
  }
}

export function checkPlatform(): void {
  if (process.platform !== "linux" || process.arch !== "x64") {
    throw lacks("Linux on x64", "Use --device webgpu", `this is ${process.platform} on ${process.arch}`);
  }
}

export function loadDriver(): LibraryHandle {
  checkPlatform();
  try {
    return load("libcuda.so.1");
  } catch (cause) {
    throw lacks(
      "NVIDIA's driver",
      "Install version 580 or later. In a container, pass it a GPU with `--gpus all`",
      cause,
    );
  }
}

/** The path of the ONNX Runtime that has the provider beside it. */
export function runtimeWithProvider(): string {
  const missing = [...PROVIDER_WHEEL.files, RUNTIME_FILE].find((file) => !existsSync(join(cudaFolder(), file)));
  if (missing) throw lacks(PROVIDER_WHEEL.title, "Run `stator install cuda`", `${cudaFolder()} has no ${missing}`);
  return join(cudaFolder(), RUNTIME_FILE);
}

export function lacks(what: string, remedy: string, cause: unknown): StatorError {
  const message = `--device cuda needs ${what} (${messageOf(cause).trim()}). ${remedy}`;
  return new StatorError(Code.FailedPrecondition, message, { cause });
}

function load(path: string): LibraryHandle {
  if (!loaded.has(path)) loaded.set(path, koffi().load(path));
  return loaded.get(path)!;
}

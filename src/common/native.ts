import { createRequire } from "node:module";
import { Code, messageOf, StatorError } from "./stator-error.js";

const PLATFORM_NEEDS: Partial<Record<NodeJS.Platform, string>> = {
  linux: "glibc on x64 or arm64, so not Alpine's musl",
  darwin: "macOS 14 or later, on Apple silicon and with an arm64 Node",
  win32: "x64 or arm64, and the Microsoft Visual C++ Redistributable",
};

/** Gives a getter that loads a package with native code on first use, so that all else works where it has no build. */
export function nativeLibrary<Library>(name: string): () => Library {
  let library: Library | undefined;
  return () => {
    try {
      library ??= createRequire(import.meta.url)(name) as Library;
      return library;
    } catch (cause) {
      throw cannotLoad(name, cause);
    }
  };
}

/** Calls C libraries. */
export const koffi = nativeLibrary<typeof import("koffi")>("koffi");

export function cannotLoad(name: string, cause: unknown): StatorError {
  const { platform, arch } = process;
  const reason = messageOf(cause).trim().split("\n", 1)[0];
  const needs = PLATFORM_NEEDS[platform] ?? "Linux, macOS or Windows";
  const advice = `Stator's native libraries need ${needs}. If this machine has that, install Stator again on it`;
  return new StatorError(Code.FailedPrecondition, `cannot load ${name} on ${platform} ${arch} (${reason}). ${advice}`, {
    cause,
  });
}

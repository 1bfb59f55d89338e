// The bundled packages each hold the native libraries of every platform. `node scripts/keep-platform.mjs` keeps this one's.
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join, sep } from "node:path";
import { fileURLToPath } from "node:url";

/** Each pattern fits a package's native files, and captures the system and the processor that one is for. */
const NATIVE_FILES = {
  "onnxruntime-node": /^bin\/napi-v\d+\/(\w+)\/(\w+)\//,
  tokenizers: /^tokenizers\.(\w+)-(\w+).*\.node$/,
  zeromq: /^build\/(\w+)\/(\w+)\//,
};
/** The same bytes as libonnxruntime.1.dylib, which is the one that is loaded. */
const SECOND_COPY = /libonnxruntime\.\d+\.\d+\.\d+\.dylib$/;

/** Removes other platforms' files under `modules`. Linux keeps those for glibc and for musl. */
export function keepPlatform(modules, { os, cpu }) {
  for (const [name, pattern] of Object.entries(NATIVE_FILES)) {
    const folder = join(modules, name);
    for (const file of existsSync(folder) ? readdirSync(folder, { recursive: true }) : []) {
      const [, itsOs, itsCpu] = pattern.exec(file.replaceAll(sep, "/")) ?? [];
      if (!itsOs || (itsOs === os && itsCpu === cpu && !SECOND_COPY.test(file))) continue;
      rmSync(join(folder, file), { recursive: true, force: true });
    }
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  keepPlatform("node_modules", { os: process.platform, cpu: process.arch });
}

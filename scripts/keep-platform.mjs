// The bundled packages hold the libraries of every platform. `node scripts/keep-platform.mjs` keeps this one's.
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join, sep } from "node:path";
import { fileURLToPath } from "node:url";

/** Each pattern fits a package's native files, and captures the system and the processor that one is for. */
const NATIVE_FILES = {
  "onnxruntime-node": /^bin\/napi-v\d+\/(\w+)\/(\w+)\//,
  tokenizers: /^tokenizers\.(\w+)-(\w+).*\.node$/,
  zeromq: /^build\/(\w+)\/(\w+)\//,
};
/** No platform loads these: a second copy of libonnxruntime.1.dylib, and a build for 64-bit WebAssembly. */
const UNUSED_FILES = {
  "onnxruntime-node": /libonnxruntime(\.\d+){3}\.dylib$/,
  "@imagemagick/magick-wasm": /^dist\/x64\//,
};

/** Removes from `modules` what a platform does not load. Linux keeps its files for glibc and for musl. */
export function keepPlatform(modules, { os, cpu }) {
  for (const name of Object.keys({ ...NATIVE_FILES, ...UNUSED_FILES })) {
    const folder = join(modules, name);
    for (const entry of existsSync(folder) ? readdirSync(folder, { recursive: true }) : []) {
      const file = entry.replaceAll(sep, "/");
      const [, itsOs = os, itsCpu = cpu] = NATIVE_FILES[name]?.exec(file) ?? [];
      const isNeeded = itsOs === os && itsCpu === cpu && !UNUSED_FILES[name]?.test(file);
      if (!isNeeded) rmSync(join(folder, file), { recursive: true, force: true });
    }
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  keepPlatform("node_modules", { os: process.platform, cpu: process.arch });
}

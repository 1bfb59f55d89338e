import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { keepPlatform } from "../../scripts/keep-platform.mjs";
import { scratchFolder } from "../common/support/scratch-folder.js";

const { bundleDependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const NATIVE = /\.(node|dll|dylib|so[.\d]*)$/;

const filesIn = (modules: string): string[] =>
  bundleDependencies.flatMap((name) =>
    readdirSync(join(modules, name), { recursive: true })
      .filter((file) => NATIVE.test(file) || /\.js(on)?$|x86.magick\.wasm$/.test(file))
      .map((file) => join(name, file)),
  );

/** What is left of empty files with the names of the installed ones. */
function keptFor(os: string, cpu: string): string[] {
  const modules = scratchFolder();
  for (const file of filesIn("node_modules")) {
    mkdirSync(dirname(join(modules, file)), { recursive: true });
    writeFileSync(join(modules, file), "");
  }
  keepPlatform(modules, { os, cpu });
  return filesIn(modules);
}

test.each([
  ["linux", "x64", ["libonnxruntime.so.1", "tokenizers.linux-x64-gnu.node", "tokenizers.linux-x64-musl.node"]],
  ["darwin", "arm64", ["libonnxruntime.1.dylib", "tokenizers.darwin-arm64.node"]],
  ["win32", "arm64", ["onnxruntime.dll", "tokenizers.win32-arm64-msvc.node"]],
])("an install for %s %s keeps all scripts, and only its own libraries", (os, cpu, needed) => {
  const kept = keptFor(os, cpu);
  const libraries = kept.filter((file) => NATIVE.test(file));
  expect(libraries.filter((file) => !new RegExp(`${os}\\W${cpu}`).test(file))).toEqual([]);
  for (const name of [...needed, "onnxruntime_binding.node", "addon.node"]) {
    expect(libraries.filter((file) => file.endsWith(name))).not.toEqual([]);
  }
  const scriptsOf = (files: string[]) => files.filter((file) => !NATIVE.test(file)).toSorted();
  expect(scriptsOf(kept)).toEqual(scriptsOf(filesIn("node_modules")));
});

// npm 10 knows no `allowScripts`, and runs what the lock file lists. Delete the line again after raising the version.
test("the lock file does not list onnxruntime-node's install script, which downloads CUDA", () => {
  const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
  expect(packages["node_modules/onnxruntime-node"]).not.toHaveProperty("hasInstallScript");
});

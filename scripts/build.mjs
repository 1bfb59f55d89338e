// Compiles src/ into dist/, and drops what earlier builds left there of files that are gone.
import { spawnSync } from "node:child_process";
import { chmodSync, copyFileSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";

// The dashboard's page is a project of its own, so that it sees no Node types and the servers see no DOM.
const PAGE = "dashboard/browser";
/** The libraries in the page's script. Their licences ask to go with it. */
const BUNDLED = ["entities", "marked"];
const KERNELS = "engine/onnx/cuda/kernels.cu";

function compile(project) {
  const args = ["node_modules/typescript/bin/tsc", "-p", project];
  if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) process.exit(1);
}

compile(".");
const licences = BUNDLED.map((name) => `/* ${name}\n${readFileSync(join("node_modules", name, "LICENSE"), "utf8")}*/`);
buildSync({
  entryPoints: [join("src", PAGE, "main.ts")],
  outdir: join("dist", PAGE),
  bundle: true,
  format: "esm",
  footer: { js: licences.join("\n") },
});
for (const file of readdirSync(join("src", PAGE))) {
  if (/\.(html|css|svg)$/.test(file)) copyFileSync(join("src", PAGE, file), join("dist", PAGE, file));
}
copyFileSync(join("src", KERNELS), join("dist", KERNELS));
for (const file of readdirSync("dist", { recursive: true })) {
  const source = file.replace(/\.(d\.ts|js)$/, ".ts");
  if (!existsSync(join("src", source))) rmSync(join("dist", file), { recursive: true, force: true });
}
chmodSync("dist/cli/main.js", 0o755);

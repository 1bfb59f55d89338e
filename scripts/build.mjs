// Compiles src/ into dist/, and drops what earlier builds left there of files that are gone.
import { spawnSync } from "node:child_process";
import { chmodSync, copyFileSync, existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";

// The dashboard's page is a project of its own, so that it sees no Node types and the servers see no DOM.
const PAGE = "dashboard/browser";
const KERNELS = "engine/onnx/cuda/kernels.cu";

function compile(project) {
  const args = ["node_modules/typescript/bin/tsc", "-p", project];
  if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) process.exit(1);
}

compile(".");
compile(join("src", PAGE));
for (const file of readdirSync(join("src", PAGE))) {
  if (/\.(html|css|svg)$/.test(file)) copyFileSync(join("src", PAGE, file), join("dist", PAGE, file));
}
copyFileSync(join("src", KERNELS), join("dist", KERNELS));
for (const file of readdirSync("dist", { recursive: true })) {
  const source = file.replace(/\.(d\.ts|js)$/, ".ts");
  if (!existsSync(join("src", source))) rmSync(join("dist", file), { recursive: true, force: true });
}
chmodSync("dist/cli/main.js", 0o755);

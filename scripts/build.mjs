// Compiles src/ into dist/, and drops what earlier builds left there of files that are gone.
import { spawnSync } from "node:child_process";
import { chmodSync, existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";

const { status } = spawnSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });
if (status !== 0) process.exit(1);
for (const file of readdirSync("dist", { recursive: true })) {
  const source = file.replace(/\.(d\.ts|js)$/, ".ts");
  if (!existsSync(join("src", source))) rmSync(join("dist", file), { recursive: true, force: true });
}
chmodSync("dist/cli/main.js", 0o755);

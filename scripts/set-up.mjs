// Makes a clone ready to run: installs the dependencies if the lock file has changed, and builds.
import { execSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const STAMP = "node_modules/.installed-lock";
const lock = createHash("sha256").update(readFileSync("package-lock.json")).digest("hex");

if (!existsSync(STAMP) || readFileSync(STAMP, "utf8") !== lock) {
  console.error("Installing dependencies, which takes a minute the first time");
  // No dependency needs its install script, and onnxruntime-node's downloads CUDA.
  execSync("npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error", { stdio: "inherit" });
  writeFileSync(STAMP, lock);
}
await import("./build.mjs");

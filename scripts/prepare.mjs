// npm runs this after `npm install` in a clone, before `npm pack`, and twice for an install from git.
import { appendFileSync, constants, existsSync, readFileSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { sep } from "node:path";
import { keepPlatform } from "./keep-platform.mjs";

const { npm_config_cache: cache, npm_config_os: os, npm_config_cpu: cpu } = process.env;
const platform = { os: os || process.platform, cpu: cpu || process.arch };
// To install from git, npm builds in a clone inside its cache. Any other clone may be packed for any platform.
const isGitInstall = cache && existsSync(cache) && process.cwd().startsWith(realpathSync(cache) + sep);

/** npm hides a dependency's output unless it has --foreground-scripts, so this goes to the terminal if there is one. */
function tell(message) {
  const line = `stator-mesh: ${message}\n`;
  try {
    // It takes the place of npm's spinner.
    appendFileSync(process.platform === "win32" ? "\\\\.\\CONOUT$" : "/dev/tty", `\r${line}`, {
      flag: constants.O_WRONLY,
    });
  } catch {
    process.stderr.write(line);
  }
}

/** onnxruntime-node's would download CUDA, and zeromq's would compile it. Either fails an install where it cannot. */
function dropInstallScripts(name) {
  const path = `node_modules/${name}/package.json`;
  if (!existsSync(path)) return;
  const { scripts: _, ...manifest } = JSON.parse(readFileSync(path, "utf8"));
  // A new file, since the old one may be a hard link into a package manager's store.
  writeFileSync(`${path}.new`, `${JSON.stringify(manifest, null, 2)}\n`);
  renameSync(`${path}.new`, path);
}

if (!isGitInstall) {
  await import("./build.mjs");
} else if (existsSync("dist")) {
  tell(`built for ${platform.os} ${platform.cpu}; installing it and its dependencies`);
} else {
  tell("the build tools are downloaded; compiling, and leaving out other platforms' libraries");
  await import("./build.mjs");
  keepPlatform("node_modules", platform);
}
for (const name of JSON.parse(readFileSync("package.json", "utf8")).bundleDependencies) dropInstallScripts(name);

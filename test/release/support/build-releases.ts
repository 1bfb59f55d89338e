import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { withFileLock } from "../../../src/common/file-lock.js";
import { RELEASES, TODAY } from "./builds.js";

/** Builds each released commit from git's history, with the dependencies of its own lock file. The builds are kept. */
export default async function buildReleases() {
  for (const { commit, folder } of RELEASES) {
    await withFileLock(`${folder}.lock`, async () => existsSync(folder) || build(commit, folder));
  }
}

function build(commit: string, folder: string) {
  console.error(`Building the release ${commit} in ${folder}`);
  const partial = `${folder}.partial`;
  rmSync(partial, { recursive: true, force: true });
  mkdirSync(partial);
  const archive = execFileSync("git", ["archive", commit], { cwd: TODAY.folder, maxBuffer: 2 ** 30 });
  execFileSync("tar", ["-x"], { cwd: partial, input: archive });
  execFileSync(process.execPath, ["scripts/set-up.mjs"], { cwd: partial, stdio: "inherit" });
  renameSync(partial, folder);
}

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { runStator, spawnGateway, spawnRouter, spawnWorker } from "../../support/stator-process.js";

// Outside the repository, so that a release cannot find a module in today's node_modules.
const RELEASES_FOLDER = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "stator-releases");

/** A built checkout of Stator, used as its users would: through its command, its ports and its package. */
export class Build {
  constructor(
    readonly name: string,
    readonly folder: string,
    readonly env: Record<string, string> = {},
  ) {}

  read(path: string): string {
    return readFileSync(join(this.folder, path), "utf8");
  }

  get manifest() {
    return JSON.parse(this.read("package.json"));
  }

  /** The same build, with more variables set for its processes. */
  with(env: Record<string, string>): Build {
    return new Build(this.name, this.folder, { ...this.env, ...env });
  }

  /** Runs a command to its end, and gives what it printed. Throws if it fails. */
  async run(args: string[]): Promise<string> {
    const { code, stdout, output } = await runStator(args, this.#options);
    if (code !== 0) throw new Error(`stator ${args.join(" ")} failed in ${this.name}:\n${output}`);
    return stdout;
  }

  gateway(args: string[] = []) {
    return spawnGateway(args, this.#options);
  }

  router(args: string[]) {
    return spawnRouter(args, this.#options);
  }

  /** On real weights. At f32, every worker gives exactly the same answer. */
  worker(args: string[]) {
    return spawnWorker(["--precision=f32", "--kv-cache-tokens=4096", ...args], this.#options);
  }

  get #options() {
    return { command: [process.execPath, join(this.folder, this.manifest.bin.stator)], env: this.env };
  }
}

export const TODAY = new Build("today's build", fileURLToPath(new URL("../../..", import.meta.url)));

const commits = TODAY.read("test/release/releases.txt").match(/^[^#\s]+/gm);

/** Each converts models for itself, as it would on a machine of its own. */
export const RELEASES = commits.map((commit) => {
  const folder = join(RELEASES_FOLDER, commit);
  return Object.assign(new Build(commit.slice(0, 7), folder, { STATOR_CACHE: join(folder, ".cache") }), { commit });
});

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const STATOR = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

/** Runs `work` against a fresh `stator up`, from the last build, and then stops it. */
export async function withMesh<Result>(
  flags: readonly string[],
  work: (url: string) => Promise<Result>,
): Promise<Result> {
  const args = [STATOR, "up", "--port=0", "--mesh-port=0", "--log-level=warn", ...flags];
  const up = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(up, "exit");
  try {
    for await (const line of createInterface(up.stdout)) {
      const url = /Stator is ready: .* at (\S+)/.exec(line)?.[1];
      if (url) return await work(url);
    }
    throw new Error("stator up ended before it was ready");
  } finally {
    up.kill("SIGTERM");
    await exited;
  }
}

/** The same for several meshes at once. */
export function withMeshes<Result>(
  [first, ...others]: readonly (readonly string[])[],
  work: (urls: string[]) => Promise<Result>,
): Promise<Result> {
  return first ? withMesh(first, (url) => withMeshes(others, (urls) => work([url, ...urls]))) : work([]);
}

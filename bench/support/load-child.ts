import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Report } from "../../src/load/index.js";
import { STATOR } from "./with-mesh.js";

/** Runs `stator bench` with these flags in a process of its own, for a load that one core could not send. */
export async function loadFromChild(flags: Record<string, string | number>): Promise<Report> {
  const args = [STATOR, "bench", "--json", ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`)];
  // It exits with 1 if any request failed, which its report says too.
  const { stdout } = await promisify(execFile)(process.execPath, args, { maxBuffer: 2 ** 28 }).catch((error) => error);
  return JSON.parse(stdout);
}

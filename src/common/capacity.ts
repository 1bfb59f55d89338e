import { readFileSync } from "node:fs";
import { stat, statfs } from "node:fs/promises";
import { totalmem } from "node:os";
import { dirname, join } from "node:path";
import { Code, StatorError } from "./stator-error.js";

/** macOS and Windows grow their swap as needed, so this multiple of the memory stands for it. */
const GROWING_SWAP_FACTOR = 3;

export interface MemoryLimit {
  /** With swap. */
  bytes: number;
  /** Whether a control group allows less than the machine has. */
  isContainer: boolean;
}

/** The most memory that this process and its neighbours could ever have. `root` is where /proc and /sys are. */
export function memoryLimit(root = "/"): MemoryLimit {
  const meminfo = readOrEmpty(join(root, "proc/meminfo"));
  const bytesOf = (name: string): number => Number(new RegExp(`^${name}: +(\\d+)`, "m").exec(meminfo)?.[1] ?? 0) * 1024;
  const [memory, swap] = [bytesOf("MemTotal"), bytesOf("SwapTotal")];
  if (memory === 0) return { bytes: totalmem() * (1 + GROWING_SWAP_FACTOR), isContainer: false };

  // `process.constrainedMemory` would count soft limits, and would miss swap and the limits of parent groups.
  const groups = readOrEmpty(join(root, "proc/self/cgroup"));
  const v1 = (file: string): number =>
    leastLimit(join(root, "sys/fs/cgroup/memory"), /\bmemory\b.*?:(.*)/.exec(groups)?.[1], file);
  const v2 = (file: string): number => leastLimit(join(root, "sys/fs/cgroup"), /^0::(.*)/m.exec(groups)?.[1], file);
  const bytes = Math.min(
    Math.min(memory, v1("memory.limit_in_bytes"), v2("memory.max")) + Math.min(swap, v2("memory.swap.max")),
    v1("memory.memsw.limit_in_bytes"),
  );
  return { bytes, isContainer: bytes < memory + swap };
}

/** Over a control group and its parents. A container often sees its own group as the root, and none of the path. */
function leastLimit(mount: string, group: string | undefined, file: string): number {
  if (!group) return Infinity;
  const text = readOrEmpty(join(mount, group, file));
  const own = /^\d/.test(text) ? Number(text) : Infinity;
  return dirname(group) === group ? own : Math.min(own, leastLimit(mount, dirname(group), file));
}

function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/** Bytes that are about to be written. */
export interface DiskUse {
  /** It need not exist yet. */
  folder: string;
  bytes: number;
  /** Such as "to download Qwen/Qwen3-0.6B". */
  purpose: string;
  /** How to need less there. */
  advice: string;
}

/** Refuses uses that together are more than their disk has free. */
export async function requireDisk(uses: readonly DiskUse[]): Promise<void> {
  const wanted = uses.filter(({ bytes }) => bytes > 0);
  const disks = await Promise.all(wanted.map(({ folder }) => diskOf(folder)));
  for (const { device, freeBytes } of disks) {
    const sharers = wanted.filter((_, index) => disks[index]!.device === device);
    const total = sharers.reduce((sum, { bytes }) => sum + bytes, 0);
    if (total <= freeBytes) continue;
    const parts = sharers.map(({ bytes, purpose, folder }) => `${formatBytes(bytes)} ${purpose} in ${folder}`);
    const advice = ["Free some space", ...new Set(sharers.map((use) => use.advice))].join(", or ");
    const problem = `the disk has ${formatBytes(freeBytes)} free, but ${formatBytes(total)} is needed`;
    throw new StatorError(Code.ResourceExhausted, `${problem}: ${parts.join("; ")}. ${advice}`);
  }
}

async function diskOf(folder: string): Promise<{ device: number; freeBytes: number }> {
  try {
    const [{ dev }, { bsize, blocks, bfree, bavail }] = await Promise.all([stat(folder), statfs(folder)]);
    // Some network file systems report no size, and root may use the blocks that are reserved.
    return { device: dev, freeBytes: blocks === 0 ? Infinity : bsize * (process.getuid?.() === 0 ? bfree : bavail) };
  } catch (error) {
    const isYetToBeMade = (error as NodeJS.ErrnoException).code === "ENOENT" && dirname(folder) !== folder;
    return isYetToBeMade ? diskOf(dirname(folder)) : { device: -1, freeBytes: Infinity };
  }
}

export function formatBytes(bytes: number): string {
  return bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

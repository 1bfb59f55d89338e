import { readdir, readFile, readlink, realpath } from "node:fs/promises";

/**
 * The files that other processes have open or mapped. It finds those that take no mark, such as Python's and an earlier
 * release's. It is empty except on Linux, and lacks the processes that this user may not inspect.
 */
export class OpenFiles {
  private constructor(private readonly byProcess: ReadonlyMap<number, string[]>) {}

  static async read(): Promise<OpenFiles> {
    const byProcess = new Map<number, string[]>();
    for (const pid of (await readdir("/proc").catch(() => [])).map(Number)) {
      if (pid > 0 && pid !== process.pid) byProcess.set(pid, await filesOf(pid));
    }
    return new OpenFiles(byProcess);
  }

  /** The ids of the processes that hold one of these files, or a file in one of these folders. */
  async holders(paths: readonly string[]): Promise<number[]> {
    const real = await Promise.all(paths.map((path) => realpath(path).catch(() => path)));
    const isWanted = (file: string): boolean => real.some((path) => file === path || file.startsWith(`${path}/`));
    return [...this.byProcess].filter(([, files]) => files.some(isWanted)).map(([pid]) => pid);
  }
}

async function filesOf(pid: number): Promise<string[]> {
  const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
  const open = await Promise.all(descriptors.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => "")));
  const mapped = (await readFile(`/proc/${pid}/maps`, "utf8").catch(() => "")).match(/\/.*/g) ?? [];
  // A file that is gone is marked so, and there is nothing left of it to protect.
  return [...new Set([...open, ...mapped])].filter((file) => file.startsWith("/") && !file.endsWith(" (deleted)"));
}

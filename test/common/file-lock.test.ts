import { readFile, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { withFileLock } from "../../src/common/file-lock.js";
import { runScript, type Script } from "./support/run-script.js";
import { scratchFolder } from "./support/scratch-folder.js";

const LOCK_USER = new URL("./support/lock-user.ts", import.meta.url);

async function holdElsewhere(lock: string): Promise<Script> {
  const holder = runScript(LOCK_USER, [lock, "hold"]);
  await expect.poll(holder.output).toBe("held\n");
  return holder;
}

/** Runs `work` with a clock that gains five hours each time that it is read. */
function inFastTime<T>(work: () => Promise<T>): Promise<T> {
  let readings = 0;
  const clock = vi.spyOn(performance, "now").mockImplementation(() => readings++ * 5 * 3_600_000);
  return work().finally(() => clock.mockRestore());
}

test("passes on the result or the error, and frees the lock either way", async () => {
  const lock = join(scratchFolder(), "new", "folder", "lock");
  await expect(withFileLock(lock, () => Promise.reject(new Error("failed")))).rejects.toThrow("failed");
  expect(await withFileLock(lock, async () => 7)).toBe(7);
});

test("different paths do not exclude each other", async () => {
  const folder = scratchFolder();
  expect(await withFileLock(join(folder, "a"), () => withFileLock(join(folder, "b"), async () => 7))).toBe(7);
});

test("no update is lost among many callers in several processes", async () => {
  const folder = scratchFolder();
  const counter = join(folder, "counter");
  await writeFile(counter, "0");
  const users = [1, 2, 3].map(() => runScript(LOCK_USER, [join(folder, "lock"), "count", counter, "10"]));
  expect(await Promise.all(users.map((user) => user.exitCode))).toEqual([0, 0, 0]);
  expect(await readFile(counter, "utf8")).toBe("30");
});

test("a holder whose event loop is blocked keeps the lock, however old it looks", async () => {
  const lock = join(scratchFolder(), "lock");
  const holder = await holdElsewhere(lock);
  await utimes(lock, 0, 0);
  await expect(inFastTime(() => withFileLock(lock, async () => "entered"))).rejects.toThrow("Waited 12 hours");
  const next = withFileLock(lock, async () => "entered");
  holder.child.stdin!.end();
  expect(await next).toBe("entered");
});

test("a killed holder frees the lock", async () => {
  const lock = join(scratchFolder(), "lock");
  const holder = await holdElsewhere(lock);
  const next = withFileLock(lock, async () => "entered");
  holder.child.kill("SIGKILL");
  expect(await next).toBe("entered");
});

test("the wait has an end, and its error names the lock", async () => {
  const lock = join(scratchFolder(), "lock");
  const nested = inFastTime(() => withFileLock(lock, () => withFileLock(lock, async () => 7)));
  await expect(nested).rejects.toThrow(`Waited 12 hours for the lock ${lock}`);
});

import { mkdirSync, statfsSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { memoryLimit, requireDisk } from "../../src/common/capacity.js";
import { scratchFolder } from "./support/scratch-folder.js";

const GIB = 2 ** 30;
const V1 = "5:cpu:/\n4:memory:/pod/app\n0::/\n";
const V2 = "0::/pod/app\n";
const UNLIMITED_V1 = "9223372036854771712";

// A machine with 16 GiB of memory and 4 GiB of swap. The files are those of the kernel's cgroup documents.
test.each([
  ["no limit in v1", V1, { "memory/pod/app/memory.limit_in_bytes": UNLIMITED_V1 }, 20],
  ["no limit in v2", V2, { "pod/app/memory.max": "max" }, 20],
  ["a soft limit alone", V2, { "pod/app/memory.high": GIB }, 20],
  ["a v2 limit that may swap", V2, { "pod/app/memory.max": GIB, "pod/app/memory.swap.max": "max" }, 5],
  ["a v2 limit on a parent", V2, { "pod/app/memory.max": "max", "pod/memory.max": GIB, "pod/memory.swap.max": 0 }, 1],
  ["a v2 limit in its own namespace", "0::/\n", { "memory.max": 2 * GIB, "memory.swap.max": GIB }, 3],
  ["a v1 limit that may swap", V1, { "memory/pod/app/memory.limit_in_bytes": GIB }, 5],
  [
    "a v1 limit at the mount",
    V1,
    { "memory/memory.limit_in_bytes": GIB, "memory/memory.memsw.limit_in_bytes": 2 * GIB },
    2,
  ],
])("memory with %s", (_, groups, limits, gibibytes) => {
  const root = scratchFolder();
  const files = [
    ["proc/meminfo", "MemTotal:       16777216 kB\nMemFree:            1024 kB\nSwapTotal:       4194304 kB"],
    ["proc/self/cgroup", groups],
    ...Object.entries(limits).map(([path, value]) => [`sys/fs/cgroup/${path}`, value]),
  ];
  for (const [path, text] of files) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), `${text}\n`);
  }
  expect(memoryLimit(root)).toEqual({ bytes: gibibytes * GIB, isContainer: gibibytes < 20 });
});

test("uses of one disk count together, also in folders that are yet to be made", async () => {
  const root = scratchFolder();
  const { bsize, bfree, bavail } = statfsSync(root);
  const bytes = 0.7 * bsize * (process.getuid?.() === 0 ? bfree : bavail);
  const [first, second] = ["a", "b"].map((name) => ({
    folder: join(root, name, "new"),
    bytes,
    purpose: `for ${name}`,
    advice: "move",
  }));
  await requireDisk([first]);
  await expect(requireDisk([first, second])).rejects.toThrow(
    /the disk has .* free, but .* for a in .*; .* for b in .*, or move$/,
  );
});

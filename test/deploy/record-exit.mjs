// Preloaded into Nomad's tasks. A task that exits by itself leaves its code in a file named for its allocation.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { isMainThread } from "node:worker_threads";

const folder = new URL(import.meta.url).searchParams.get("folder");
if (isMainThread) process.on("exit", (code) => writeFileSync(join(folder, process.env.NOMAD_ALLOC_ID), `${code}`));

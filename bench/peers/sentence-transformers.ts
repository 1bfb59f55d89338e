import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Embed } from "../support/embedding-load.js";

const SCRIPT = fileURLToPath(new URL("sentence_transformers_peer.py", import.meta.url));

/** The library in a process of its own, which times itself. It gets all passages in one call, and sorts them by length. */
export function startSentenceTransformers(
  python: string,
  folder: string,
  threads: number,
): { withBatchSize(batchSize: number): Embed; stop(): void } {
  const env = { ...process.env, HF_HUB_DISABLE_TELEMETRY: "1", HF_HUB_DISABLE_PROGRESS_BARS: "1" };
  const child = spawn(python, [SCRIPT, folder, String(threads)], { env, stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return {
    withBatchSize: (batchSize) => async (texts) => {
      child.stdin.write(`${JSON.stringify({ texts, batchSize })}\n`);
      const { done, value } = await lines.next();
      if (done) throw new Error("sentence-transformers ended without an answer");
      return JSON.parse(value);
    },
    stop: () => child.stdin.end(),
  };
}

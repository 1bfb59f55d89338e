import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PagedRunner, type PagedRunnerOptions } from "../../src/engine/onnx/gpu/paged-runner.js";
import { printTable } from "./command-line.js";

const ROWS = 9;

/** Of ONNX Runtime's trace, in microseconds. The category `Api` is a shader on the GPU. */
interface TraceEvent {
  cat: string;
  name: string;
  dur: number;
}

/** Prints where the GPU's time goes in a pass of `rows` rows that each add `tokens` tokens to reach `context`. */
export async function printProfile(
  options: PagedRunnerOptions,
  { rows, tokens, context }: { rows: number; tokens: number; context: number },
): Promise<void> {
  const passes = 5;
  const width = Math.ceil(context / options.cache.blockSize);
  const chunks = Array.from({ length: rows }, (_, sequence) => ({
    sequence,
    position: context - tokens,
    tokens: Array.from({ length: tokens }, (_, index) => sequence + index),
    slots: Array.from({ length: width }, (_, block) => sequence * width + block),
    sampling: { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n },
  }));
  const folder = await mkdtemp(join(tmpdir(), "stator-profile-"));
  try {
    const runner = await PagedRunner.create({ ...options, profilePrefix: join(folder, "trace") });
    for (let pass = 0; pass < passes; pass++) await runner.step(chunks);
    await runner.close();
    const files = await Promise.all((await readdir(folder)).map((name) => readFile(join(folder, name), "utf8")));
    const events = files.flatMap((text): TraceEvent[] => JSON.parse(text));
    const shaders = new Map<string, { count: number; ms: number }>();
    for (const { name, dur } of events.filter(({ cat }) => cat === "Api")) {
      for (const shader of ["All", name.split("&").at(-1)!]) {
        const { count, ms } = shaders.get(shader) ?? { count: 0, ms: 0 };
        shaders.set(shader, { count: count + 1, ms: ms + dur / 1000 });
      }
    }
    const slowest = [...shaders].sort(([, a], [, b]) => b.ms - a.ms).slice(0, ROWS);
    printTable(
      [`${rows} x ${tokens} new tokens, context ${context}`, "Dispatches", "ms on the GPU"],
      slowest.map(([shader, { count, ms }]) => [shader, Math.round(count / passes), (ms / passes).toFixed(2)]),
    );
  } finally {
    await rm(folder, { recursive: true });
  }
}

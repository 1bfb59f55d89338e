import type { ProgressListener } from "../common/progress.js";
import { printable } from "./logger.js";

const BAR_WIDTH = 24;

/** How a task's amounts are written, and the least total that is worth showing. */
export interface ProgressUnit {
  format(amount: number): string;
  least: number;
}

const BYTES: ProgressUnit = { format: (bytes) => `${Math.round(bytes / 1e6)} MB`, least: 1e6 };

/** A bar on a terminal, and a line for each quarter anywhere else. */
export function createProgressDisplay({ format, least }: ProgressUnit = BYTES): ProgressListener {
  const output = process.stderr;
  let shown = "";
  return ({ task, done, total, notice }) => {
    if (notice) output.write(`${output.isTTY ? "\r\x1b[2K" : ""}${printable(notice)}\n`);
    if (total < least) return;
    const share = total > 0 ? Math.min(done / total, 1) : 1;
    const step = `${task} ${Math.floor(share * (output.isTTY ? 100 : 4))}`;
    if (step === shown) return;
    shown = step;
    const bar = output.isTTY ? ` ${"█".repeat(Math.round(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "░")}` : "";
    const line = `${printable(task)}${bar} ${Math.floor(share * 100)}% of ${format(total)}`;
    output.write(
      output.isTTY ? `\r\x1b[2K${line.slice(0, (output.columns || 80) - 1)}${share === 1 ? "\n" : ""}` : `${line}\n`,
    );
  };
}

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
    const amount = ` ${Math.floor(share * 100)}% of ${format(total)}`;
    if (output.isTTY) {
      const line = withBar(printable(task), share, (output.columns || 80) - 1 - ` 100% of ${format(total)}`.length);
      output.write(`\r\x1b[2K${line}${amount}${share === 1 ? "\n" : ""}`);
    } else output.write(`${printable(task)}${amount}\n`);
  };
}

/** A long task takes its room from the bar, and is then cut. */
function withBar(task: string, share: number, room: number): string {
  const width = Math.min(BAR_WIDTH, room - task.length - 1);
  if (width <= 0) return task.slice(0, Math.max(room, 0));
  return `${task} ${"█".repeat(Math.round(share * width)).padEnd(width, "░")}`;
}

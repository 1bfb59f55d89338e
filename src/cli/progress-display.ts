import type { ProgressListener } from "../common/progress.js";
import { printable } from "../telemetry/logger.js";

const BAR_WIDTH = 24;

/** A bar on a terminal, and a line for each quarter anywhere else. */
export function createProgressDisplay(format: (amount: number) => string = megabytes): ProgressListener {
  const output = process.stderr;
  let shown = "";
  return ({ task, done, total }) => {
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

function megabytes(bytes: number): string {
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${Math.round(bytes / 1e6)} MB`;
}

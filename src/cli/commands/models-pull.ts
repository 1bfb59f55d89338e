import { pullModel } from "../../model-cache/pull-model.js";
import { printable } from "../../telemetry/logger.js";
import { createProgressDisplay } from "../../telemetry/progress-display.js";
import type { Values } from "../options/option-spec.js";
import { WORKER_OPTIONS } from "../options/options.js";
import { forEachModel } from "./models.js";

const { precision, device, task, contextLength } = WORKER_OPTIONS;

/** The options of a worker that change what it converts. */
export const PULL_OPTIONS = { precision, device, task, contextLength };

export function runPull(values: Values<typeof PULL_OPTIONS>, names: string[]): Promise<void> {
  const onProgress = createProgressDisplay();
  const warn = (message: string): void => void process.stderr.write(`warning: ${printable(message)}\n`);
  return forEachModel(
    names,
    async (model) => `${await pullModel({ ...values, model }, { onProgress, warn })} is ready`,
  );
}

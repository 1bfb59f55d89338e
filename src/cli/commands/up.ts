import { availableParallelism } from "node:os";
import { z } from "zod";
import { mediaKindsOf } from "../../model/architecture.js";
import { openCheckpoint } from "../../model/checkpoint.js";
import { parseMeshFile } from "../mesh-file/parse-mesh-file.js";
import { readText } from "../mesh-file/read-text.js";
import { givenOptions, option, resolveOptions, type Settings, type Values } from "../option-spec.js";
import { UP_OPTIONS, WORKER_OPTIONS } from "../options.js";
import { createProgressDisplay } from "../progress-display.js";
import { declareFromFlags, resized } from "../up/declaration.js";
import { describePlan } from "../up/describe-plan.js";
import { planMesh } from "../up/plan.js";
import { ALL_OPTIONS, settable } from "../up/roles.js";
import { runPlan } from "../up/run-plan.js";

const OWN_OPTIONS = {
  file: option(z.string().min(1).optional(), "path", "a mesh file, which declares the services to run", { short: "f" }),
  dryRun: option(z.boolean().default(false), "", "check the options, print each process's command, and start nothing"),
  ...UP_OPTIONS,
};
// These two differ from one process to the next, so a flag for all of them would mean nothing.
const { kvTransferPort: _port, workersOnHost: _count, ...SERVICE_OPTIONS } = settable(ALL_OPTIONS);

export const UP_COMMAND_OPTIONS: typeof OWN_OPTIONS = { ...OWN_OPTIONS, ...SERVICE_OPTIONS };

/** `flags` are as they were typed: `values` cannot tell a default from a choice. */
export async function runUp(values: Values<typeof UP_COMMAND_OPTIONS>, flags: Settings): Promise<void> {
  const given = givenOptions(UP_COMMAND_OPTIONS, flags, process.env);
  const { file } = values;
  const declaration = file
    ? resized(parseMeshFile(await readText(file), file), given)
    : declareFromFlags(values, await takesMedia(given));
  const plan = planMesh(declaration, { given, environment: process.env, cores: availableParallelism() });
  if (values.dryRun) process.stdout.write(describePlan(plan));
  else await runPlan(plan);
}

/** A model that cannot be opened is left for its workers to report. */
async function takesMedia(given: Settings): Promise<boolean> {
  if (given.audioModel !== undefined) return true;
  const { model, engine } = resolveOptions(WORKER_OPTIONS, given, {});
  if (engine === "sim") return false;
  try {
    const { directory } = await openCheckpoint(model, { weights: false, onProgress: createProgressDisplay() });
    return (await mediaKindsOf(directory)).length > 0;
  } catch {
    return false;
  }
}

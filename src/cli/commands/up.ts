import { availableParallelism } from "node:os";
import { z } from "zod";
import { withMesh } from "../../roles/server-setup.js";
import { checkFiles } from "../../up/check-files.js";
import { checkFit, checkModels } from "../../up/check-fit.js";
import { declareFromFlags, type MeshDeclaration, resized } from "../../up/declaration.js";
import { describePlan } from "../../up/describe-plan.js";
import { withMediaStages } from "../../up/media-stages.js";
import { parseMeshFile } from "../../up/mesh-file/parse-mesh-file.js";
import { readText } from "../../up/mesh-file/read-text.js";
import { hasRanges, planMesh } from "../../up/plan.js";
import { ALL_OPTIONS, settable } from "../../up/roles.js";
import { runPlan } from "../../up/run-plan.js";
import { givenOptions, kebabCase, option, type Settings, type Values } from "../options/option-spec.js";
import { UP_OPTIONS } from "../options/options.js";

const OWN_OPTIONS = {
  file: option(z.string().min(1).optional(), "path", "a mesh file, which declares the services to run", { short: "f" }),
  dryRun: option(
    z.boolean().default(false),
    "",
    "check the options, the files and the models, print each process's command, and start nothing",
  ),
  ...UP_OPTIONS,
};
// These differ from one process to the next, so a flag for all of them would mean nothing.
const { kvTransferPort: _port, workersOnHost: _host, workersOnGpu: _gpu, ...SERVICE_OPTIONS } = settable(ALL_OPTIONS);

export const UP_COMMAND_OPTIONS: typeof OWN_OPTIONS = { ...OWN_OPTIONS, ...SERVICE_OPTIONS };

/** `flags` are as they were typed: `values` cannot tell a default from a choice. */
export async function runUp(values: Values<typeof UP_COMMAND_OPTIONS>, flags: Settings): Promise<void> {
  const given = givenOptions(UP_COMMAND_OPTIONS, flags, process.env);
  const { file } = values;
  const read = async (): Promise<MeshDeclaration> => {
    const declared = file ? resized(parseMeshFile(await readText(file), file), given) : declareFromFlags(values, given);
    return withMediaStages(declared, given, { isFile: file !== undefined, patience: values.dryRun ? "brief" : "full" });
  };
  const declaration = await read();
  const inputs = { given, environment: process.env, cores: availableParallelism() };
  const plan = planMesh(declaration, inputs);
  const isTaken = (name: string): boolean => name in OWN_OPTIONS || plan.all.some((each) => name in each.values);
  for (const name of Object.keys(given).filter((each) => !isTaken(each))) {
    process.stderr.write(`warning: --${kebabCase(name)} does nothing, as no service of this mesh takes it\n`);
  }
  if (values.dryRun) {
    await checkModels(plan, (message) => process.stderr.write(`warning: ${message}\n`));
    await checkFiles(plan);
    process.stdout.write(describePlan(plan));
    return;
  }
  await checkFit(plan);
  const role = plan.front?.service.role ?? (hasRanges(plan) ? "planner" : "up");
  const own = role === "planner" ? { ...plan.all[0]!.values, endpoint: undefined } : plan.all[0]!.values;
  const source = { declaration, inputs, file: file === undefined ? undefined : { path: file, read } };
  await withMesh(role, own, (mesh) => runPlan(mesh, plan, source));
}

import { resolveOptions, type Settings } from "../cli/options/option-spec.js";
import { WORKER_OPTIONS } from "../cli/options/options.js";
import { mediaKindsOf } from "../model/architecture.js";
import { openCheckpoint } from "../model/checkpoint.js";
import type { Patience } from "../model/hub/hub-client.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { ENGINES } from "../worker/engines/table.js";
import { type MeshDeclaration, plainService } from "./declaration.js";
import { isMediaStage } from "./roles.js";

/** Adds a processor and an encoder for a model that takes media. Not for a file that lists them, or that joins another mesh. */
export async function withMediaStages(
  declaration: MeshDeclaration,
  given: Settings,
  { isFile, patience }: { isFile: boolean; patience: Patience },
): Promise<MeshDeclaration> {
  const { common, services } = declaration;
  const shared = { ...common, ...given };
  const joinsAnother = [shared, ...services.map(({ settings }) => settings)].some(({ join, consul }) => join ?? consul);
  if (services.some(({ role }) => isMediaStage(role)) || (isFile && joinsAnother)) return declaration;
  if (shared.audioModel === undefined && !(await isMultimodal(shared, patience))) return declaration;
  return { common, services: [...services, plainService("processor", 1), plainService("encoder", 1)] };
}

/** False for the default model, and for one that cannot be opened, which its workers will report. */
async function isMultimodal(settings: Settings, patience: Patience): Promise<boolean> {
  const { model, engine } = resolveOptions(WORKER_OPTIONS, settings, {});
  if (settings.model === undefined || !ENGINES[engine].readsMedia) return false;
  try {
    const { directory } = await openCheckpoint(model, {
      weights: false,
      patience,
      onProgress: createProgressDisplay(),
    });
    return (await mediaKindsOf(directory)).length > 0;
  } catch {
    return false;
  }
}

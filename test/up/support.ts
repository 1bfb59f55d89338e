import { UP_COMMAND_OPTIONS } from "../../src/cli/commands/up.js";
import { givenOptions } from "../../src/cli/options/option-spec.js";
import { resized } from "../../src/up/declaration.js";
import { parseMeshFile } from "../../src/up/mesh-file/parse-mesh-file.js";
import { planMesh } from "../../src/up/plan.js";

export function plan(services: object, { common = {}, flags = {}, environment = {} } = {}) {
  const given = givenOptions(UP_COMMAND_OPTIONS, flags, environment);
  const declaration = parseMeshFile(JSON.stringify({ common, services }), "m.yaml");
  return planMesh(resized(declaration, given), { given, environment, cores: 16 });
}

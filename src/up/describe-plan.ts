import { toFlags } from "../cli/options/option-spec.js";
import { SCALING_OPTIONS } from "../cli/options/scaling-options.js";
import { textTable } from "../common/text-table.js";
import { printable } from "../telemetry/logger.js";
import type { MeshPlan } from "./plan.js";
import { firstCountOf } from "./ranges.js";
import type { Replica } from "./replica.js";
import { resourceWarnings } from "./resources.js";
import { ROLES } from "./roles.js";

/** A line for each process, with the flags that differ from its command's defaults. */
export function describePlan({ all }: MeshPlan): string {
  const table = textTable([
    ["SERVICE", "COMMAND"],
    ...all.map((each) => [nameOf(each), commandOf(each)].map(printable)),
  ]);
  return [table, ...resourceWarnings(all).map((warning) => `warning: ${printable(warning)}\n`)].join("");
}

function nameOf({ service, index }: Replica): string {
  const name = service.replicas > 1 ? `${service.name}[${index}]` : service.name;
  return index < firstCountOf(service) ? name : `${name} (when needed)`;
}

function commandOf({ service, values, variables }: Replica): string {
  const { command, options } = ROLES[service.role];
  const changed = Object.entries(options).filter(
    ([name, { schema }]) => !(name in SCALING_OPTIONS) && values[name] !== schema.safeParse(undefined).data,
  );
  const assignments = Object.entries(variables).map(([name, value]) => `${name}=${value}`);
  return [...assignments, "stator", command, ...toFlags(Object.fromEntries(changed), values)].join(" ");
}

import type { RankLayout } from "../cli/options/data-parallel.js";
import { type Settings, toFlags, toSecretVariables, type Values } from "../cli/options/option-spec.js";
import { SCALING_OPTIONS } from "../cli/options/scaling-options.js";
import type { ServerValues } from "../roles/server-setup.js";
import type { WORKER_COMMAND_OPTIONS } from "../roles/worker.js";
import { ENGINES } from "../worker/engines/table.js";
import type { ServiceDeclaration } from "./declaration.js";
import { ROLES } from "./roles.js";

/** One process of a service, with everything that it is started with. */
export interface Replica {
  service: ServiceDeclaration;
  index: number;
  /** Every option of its role's command. */
  values: ServerValues & Partial<Values<typeof WORKER_COMMAND_OPTIONS>> & Settings;
  /** Undefined unless it is a data-parallel worker. */
  ranks: RankLayout | undefined;
  variables: Record<string, string>;
  /** The GPUs that it takes a share of. */
  gpus?: string[];
}

/** Its arguments and its variables. */
export function commandOf({ service, values, variables }: Replica): [string[], Record<string, string>] {
  const { command, options } = ROLES[service.role];
  const own = Object.fromEntries(Object.entries(options).filter(([name]) => !(name in SCALING_OPTIONS)));
  return [[command, ...toFlags(own, values)], { ...variables, ...toSecretVariables(own, values) }];
}

const signatures = new WeakMap<Replica, string>();

/** Equal for replicas that are the same process. */
export function signatureOf(replica: Replica): string {
  if (!signatures.has(replica)) signatures.set(replica, JSON.stringify(commandOf(withoutNeighbours(replica))));
  return signatures.get(replica)!;
}

/** The number of workers on the host sizes a default KV cache. For any other worker, it is not worth a restart. */
function withoutNeighbours(replica: Replica): Replica {
  const { values } = replica;
  const isBuiltIn = values.engine !== undefined && !ENGINES[values.engine].isOutside;
  const hasDefaultCache = isBuiltIn && (values.kvCacheMemory ?? values.kvCacheTokens) === undefined;
  return hasDefaultCache ? replica : { ...replica, values: { ...values, workersOnHost: 1 } };
}

/** Whether it appears in the registry. Data-parallel ranks whose head is on another host register only with that. */
export function registers({ ranks }: Replica): boolean {
  return ranks?.isHead !== false;
}

import type { RankLayout } from "../cli/options/data-parallel.js";
import type { Settings, Values } from "../cli/options/option-spec.js";
import type { ServerValues } from "../roles/server-setup.js";
import type { WORKER_COMMAND_OPTIONS } from "../roles/worker.js";
import type { ServiceDeclaration } from "./declaration.js";

/** One process of a service, with everything that it is started with. */
export interface Replica {
  service: ServiceDeclaration;
  index: number;
  /** Every option of its role's command. */
  values: ServerValues & Partial<Values<typeof WORKER_COMMAND_OPTIONS>> & Settings;
  /** Undefined unless it is a data-parallel worker. */
  ranks: RankLayout | undefined;
  variables: Record<string, string>;
}

/** Whether it appears in the registry. Data-parallel ranks whose head is on another host register only with that. */
export function registers({ ranks }: Replica): boolean {
  return ranks?.isHead !== false;
}

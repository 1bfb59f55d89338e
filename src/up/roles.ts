import type { OptionSpecs } from "../cli/options/option-spec.js";
import { SCALING_OPTIONS } from "../cli/options/scaling-options.js";
import { ENCODER_COMMAND_OPTIONS } from "../roles/encoder.js";
import { GATEWAY_COMMAND_OPTIONS } from "../roles/gateway.js";
import { PROCESSOR_COMMAND_OPTIONS } from "../roles/processor.js";
import { ROUTER_COMMAND_OPTIONS } from "../roles/router.js";
import { WORKER_COMMAND_OPTIONS } from "../roles/worker.js";

export interface RoleSpec {
  /** The `stator` command that runs it. If that has a `role` option, it gets the role's name there. */
  command: string;
  options: OptionSpecs;
}

const WORKER = { command: "worker", options: { ...WORKER_COMMAND_OPTIONS, ...SCALING_OPTIONS } };

/** What `up` can run. Its flags, the mesh file's keys and the JSON Schema all follow from this table. */
export const ROLES = {
  gateway: { command: "gateway", options: GATEWAY_COMMAND_OPTIONS },
  router: { command: "router", options: ROUTER_COMMAND_OPTIONS },
  worker: WORKER,
  prefill: WORKER,
  decode: WORKER,
  processor: { command: "processor", options: PROCESSOR_COMMAND_OPTIONS },
  encoder: { command: "encoder", options: ENCODER_COMMAND_OPTIONS },
} satisfies Record<string, RoleSpec>;

export type RoleName = keyof typeof ROLES;
export const ROLE_NAMES = Object.keys(ROLES) as RoleName[];

/** Whether a role takes a share of the machine's cores. */
export const computes = (role: RoleName): boolean => "threads" in ROLES[role].options;

/** These are found by endpoints of their own, so they do not inherit the workers'. */
export const isMediaStage = (role: RoleName): boolean => role === "processor" || role === "encoder";

/** Every role's options. Where two define a name, the earlier role's definition stands. */
export const ALL_OPTIONS: OptionSpecs = Object.assign(
  {},
  ...ROLE_NAMES.toReversed().map((role) => ROLES[role].options),
);

/** The options without those that only a parent process sets. */
export function settable({ role: _role, dataParallelRank: _rank, ...others }: OptionSpecs): OptionSpecs {
  return others;
}

import { create } from "@bufbuild/protobuf";
import { invalid } from "../common/stator-error.js";
import { Priority, type Start, type Tenant, TenantSchema } from "../gen/stator/v1/generate_pb.js";

export const PRIORITIES = { interactive: Priority.INTERACTIVE, default: Priority.DEFAULT, batch: Priority.BATCH };
export type PriorityName = keyof typeof PRIORITIES;
export const PRIORITY_NAMES = Object.keys(PRIORITIES) as PriorityName[];

export const WEIGHTS = { least: 0.01, most: 1000 };
const MAX_TENANT_LENGTH = 128;

/** The requests of one tenant at one priority, which is the unit that a full mesh is shared by. */
export interface Flow {
  /** Equal for flows of the same priority and tenant. */
  readonly id: string;
  /** Never unspecified. The lower number goes first. */
  readonly priority: Priority;
  readonly tenant: string;
  readonly weight: number;
}

export function flowOf({
  priority: asked,
  tenant,
}: {
  priority?: Priority | undefined;
  tenant?: Omit<Tenant, "$typeName"> | undefined;
}): Flow {
  const priority = asked || Priority.DEFAULT;
  const { name = "", weight = 0 } = tenant ?? {};
  return { id: `${priority} ${name}`, priority, tenant: name, weight: weight || 1 };
}

export const DEFAULT_FLOW = flowOf({});

/** The default flow is left unsaid. */
export function flowToWire(flow: Flow = DEFAULT_FLOW): Pick<Start, "priority" | "tenant"> {
  const { id, priority, tenant: name, weight } = flow;
  if (id === DEFAULT_FLOW.id && weight === 1) return { priority: Priority.UNSPECIFIED, tenant: undefined };
  return { priority, tenant: create(TenantSchema, { name, weight }) };
}

export function priorityName(priority: Priority): PriorityName {
  return PRIORITY_NAMES.find((name) => PRIORITIES[name] === priority) ?? "default";
}

export function checkFlow({ priority, tenant }: Pick<Start, "priority" | "tenant">): void {
  if (!(priority in Priority)) throw invalid("priority", `must be one of ${PRIORITY_NAMES.join(", ")}`, priority);
  if (!tenant) return;
  const { name, weight } = tenant;
  if (name.length > MAX_TENANT_LENGTH)
    throw invalid("tenant.name", `must have at most ${MAX_TENANT_LENGTH} characters`, name);
  if (weight !== 0 && !(weight >= WEIGHTS.least && weight <= WEIGHTS.most))
    throw invalid("tenant.weight", `must be from ${WEIGHTS.least} to ${WEIGHTS.most}`, weight);
}

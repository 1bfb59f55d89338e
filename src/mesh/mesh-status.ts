import { ControlService } from "../gen/stator/v1/control_pb.js";
import type { ServiceStatus } from "../gen/stator/v1/planner_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Peer, SetAside } from "./peer.js";
import type { PeerSet } from "./peer-set.js";
import type { PlannerLinks } from "./planner-links.js";

const STATUS_TIMEOUT_MS = 500;

export interface InstanceStatus {
  id: string;
  role: string;
  /** Null for an instance without a model card. */
  model: string | null;
  address: string;
  pid: number;
  /** From all clients, or from this process alone if the instance does not say. */
  activeRequests: number;
  state: "ready" | "connecting" | "draining" | "set-aside" | "unreachable" | "failed";
  endpoint: string;
  engine?: string;
  fingerprint?: string;
  failure?: string;
  /** Why the gateway that was asked avoids it. */
  setAside?: Pick<SetAside, "reason" | "cause">;
  stats: Record<string, number>;
  /** For a data-parallel worker: those that are up, of `dataParallelSize`. */
  ranks?: InstanceStatus[];
  dataParallelSize?: number;
  /** For one of those. */
  rank?: number;
  headId?: string;
}

export interface MeshStatus {
  instances: InstanceStatus[];
  /** With the standalone routers and planners. */
  gateways: InstanceStatus[];
  /** Absent if nothing declares any. */
  services?: DeclaredService[];
}

export interface DeclaredService
  extends Pick<ServiceStatus, "name" | "model" | "replicas" | "minReplicas" | "maxReplicas" | "reason" | "failure"> {
  role: string;
}

export function describeService(service: ServiceStatus): DeclaredService {
  const { name, role, model, replicas, minReplicas, maxReplicas, reason, failure } = service;
  return { name, role: roleName(role), model, replicas, minReplicas, maxReplicas, reason, failure };
}

export const roleName = (role: Role): string => (Role[role] ?? "unknown").toLowerCase();

/** Asks every instance what it is doing. */
export async function describeMesh(peers: PeerSet, planners?: PlannerLinks): Promise<MeshStatus> {
  const listed = [...peers].filter((peer) => peer.present || peer.instance.failure !== "");
  const all = [
    ...(await Promise.all(listed.map(describePeer))),
    ...peers.retiring.map((peer): InstanceStatus => ({ ...describeRecord(peer), state: "draining" })),
  ].sort((a, b) => a.id.localeCompare(b.id));
  const statuses = nestRanks(all);
  const routes = ({ role }: InstanceStatus): boolean => ["gateway", "router", "planner"].includes(role);
  const services = planners?.declared.map(({ service }) => describeService(service)) ?? [];
  return {
    instances: statuses.filter((status) => !routes(status)),
    gateways: statuses.filter(routes),
    ...(services.length > 0 && { services }),
  };
}

/** A rank whose head is gone stands on its own. */
function nestRanks(all: readonly InstanceStatus[]): InstanceStatus[] {
  const headIds = new Set(all.filter(({ dataParallelSize }) => dataParallelSize).map(({ id }) => id));
  return all.flatMap((status) => {
    if (status.headId && headIds.has(status.headId)) return [];
    if (!headIds.has(status.id)) return [status];
    const ranks = all.filter(({ headId }) => headId === status.id).sort((a, b) => a.rank! - b.rank!);
    return [{ ...status, ranks, activeRequests: ranks.reduce((sum, { activeRequests }) => sum + activeRequests, 0) }];
  });
}

async function describePeer(peer: Peer): Promise<InstanceStatus> {
  const status = describeRecord(peer);
  if (!["ready", "draining", "set-aside"].includes(status.state)) return status;
  try {
    const control = peer.channel.client(ControlService);
    const { activeRequests, stats } = await control.getStatus({}, { timeoutMs: STATUS_TIMEOUT_MS });
    return { ...status, activeRequests, stats };
  } catch {
    // ControlService is optional, and a frozen instance must not hold up the listing.
    return status;
  }
}

function describeRecord({ instance, state, openRequests, isHead, headId, rank, setAside }: Peer): InstanceStatus {
  const isAside = state === "ready" && setAside;
  const { id, role, card, address, pid, endpoint, failure } = instance;
  return {
    id,
    role: roleName(role),
    model: card?.name ?? null,
    address,
    pid,
    activeRequests: openRequests,
    state: failure ? "failed" : state === "refusing" ? "draining" : isAside ? "set-aside" : state,
    endpoint,
    ...(card && { engine: card.engine, fingerprint: card.fingerprint }),
    ...(failure && { failure }),
    ...(isAside && { setAside: { reason: isAside.reason, cause: isAside.cause } }),
    ...(isHead && { dataParallelSize: instance.dataParallel!.size }),
    ...(headId && { headId, rank }),
    stats: {},
  };
}

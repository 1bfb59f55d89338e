import type { Role } from "../gen/stator/v1/register_pb.js";

export const MAX_REPLICAS = 1024;

/** A service whose count may change. Its workers are those of the mesh that have its model and its role. */
export interface ScaledService {
  name: string;
  /** The served name. Empty for a role that has no model. */
  model: string;
  /** The names of the adapters that its workers start with. */
  adapters?: string[];
  role: Role;
  minReplicas: number;
  maxReplicas: number;
  /** With a `minReplicas` of 0: how long the model may go without a request before it is unloaded. */
  idleTimeoutMs: number;
  firstTokenMs?: number | undefined;
  interTokenMs?: number | undefined;
}

/** What starts and stops workers: the supervisor of `stator up`, or a scheduler such as Nomad. */
export interface Scaler {
  /** How many replicas were last asked for. */
  count(service: string): Promise<number>;
  /** Resolves once the request is accepted, which may be long before the workers are ready. */
  scale(service: string, count: number, reason: string): Promise<void>;
  /** Why the replicas that were last asked for cannot start, if that is known. */
  failureOf(service: string): Promise<string | undefined>;
  /** For a scaler with one host: what it would lack if the services had these counts. Undefined if they would fit. */
  shortage?(counts: ReadonlyMap<string, number>): Promise<string | undefined>;
  /** Whether a replica has to stop before its successor can start, so that requests should wait for that. */
  isReplacing?(service: string): boolean;
}

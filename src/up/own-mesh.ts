import { isLoopback } from "../security/is-loopback.js";
import type { Replica } from "./replica.js";

/** Any of these shows that processes elsewhere take part, or that the mesh's ports have been thought about. */
const OUTWARD_OPTIONS = [
  ...["consul", "join", "remoteRouter", "advertise", "dataParallelAddress", "meshHost", "meshPort", "kvTransferPort"],
  ...["meshTls", "meshCert", "joinToken", "insecure"],
];

/** In a mesh that is wholly `up`'s own, --host is meant for the public port, and no one else need reach the rest. */
export function keepOwnMeshOnLoopback(replicas: readonly Replica[]): void {
  if (replicas.some(({ values }) => OUTWARD_OPTIONS.some((name) => values[name]))) return;
  for (const { values } of replicas) if (!isLoopback(values.host)) values.meshHost = "127.0.0.1";
}

import { checkNamespace, defaultNamespace } from "../discovery/endpoint.js";
import { connect, type Mesh } from "../mesh/mesh.js";
import type { ListenOptions } from "../mesh/service.js";
import { createLogger } from "../telemetry/logger.js";
import type { Values } from "./option-spec.js";
import type { SERVER_OPTIONS } from "./options.js";

export type ServerValues = Values<typeof SERVER_OPTIONS>;

export function connectAs(role: string, values: ServerValues & { peerTimeout?: number }): Mesh {
  const { consul, join, logLevel, logFormat, peerTimeout } = values;
  const peerTimeoutMs = peerTimeout === undefined ? undefined : peerTimeout * 1000;
  return connect({ consul, join, peerTimeoutMs, logger: createLogger(role, logLevel, logFormat) });
}

export function namespaceOf({ namespace }: Pick<ServerValues, "namespace">): string {
  return namespace === undefined ? defaultNamespace() : checkNamespace(namespace, "--namespace");
}

export function listenOptions(
  { host, advertise, meshPort, drainTimeout }: ServerValues,
  defaultPort: number,
): ListenOptions {
  return { host, advertise, port: meshPort ?? defaultPort, drainTimeoutMs: drainTimeout * 1000 };
}

import type { Values } from "../cli/options/option-spec.js";
import type { SERVER_OPTIONS } from "../cli/options/options.js";
import { startTracing } from "../cli/options/telemetry-options.js";
import {
  checkNamespace,
  defaultNamespace,
  formatEndpoint,
  parseEndpoint,
  serviceNameOf,
} from "../discovery/endpoint.js";
import { connect, type Mesh } from "../mesh/mesh.js";
import type { ListenOptions, Service } from "../mesh/service.js";
import { onDrainRequest, supervised } from "../supervisor/supervisor.js";
import { createLogger, logging } from "../telemetry/logger.js";
import type { PublicPort } from "./public-port.js";

export type ServerValues = Values<typeof SERVER_OPTIONS>;

/** Joins the mesh as `role`, with its logger and tracer, for as long as `work` runs. */
export async function withMesh(
  role: string,
  values: ServerValues & { peerTimeout?: number; endpoint?: string | undefined },
  work: (mesh: Mesh) => Promise<void>,
): Promise<void> {
  const { logLevel, logFormat, peerTimeout } = values;
  const peerTimeoutMs = peerTimeout === undefined ? undefined : peerTimeout * 1000;
  const logger = createLogger(role, logLevel, logFormat);
  await startTracing(role, values, logger);
  // `up` without a gateway only watches the mesh, so to Consul Connect it is an operator, whatever its workers serve.
  const own = { namespace: namespaceOf(values), component: role === "up" ? "operator" : role };
  const meshService = serviceNameOf(role === "up" ? own : (values.endpoint ?? own));
  const mesh = connect({ ...values, meshService, peerTimeoutMs, logger });
  try {
    await work(mesh);
  } catch (error) {
    logging.isInfoMuted = true;
    throw error;
  } finally {
    await mesh.close();
  }
}

export function namespaceOf({ namespace }: Pick<ServerValues, "namespace">): string {
  return namespace === undefined ? defaultNamespace() : checkNamespace(namespace, "--namespace");
}

export function endpointOf(values: ServerValues & { endpoint: string | undefined }, component: string): string {
  return formatEndpoint(parseEndpoint(values.endpoint ?? `${namespaceOf(values)}.${component}.generate`));
}

export function listenOptions(
  { host, meshHost = host, advertise, meshPort, metricsPort, drainTimeout }: ServerValues,
  defaultPort: number,
): ListenOptions {
  const port = meshPort ?? defaultPort;
  return { host: meshHost, advertise, port, metricsHost: host, metricsPort, drainTimeoutMs: drainTimeout * 1000 };
}

/** Logs where a gateway or router listens, and lets a signal or a supervisor drain it. */
export function superviseServer(mesh: Mesh, { service, publicUrl }: { service: Service } & PublicPort): void {
  onDrainRequest((timeoutMs) => service.drain(timeoutMs));
  mesh.logger.info({ url: publicUrl, mesh: service.address }, `${service.id} is listening`);
}

export async function runUntilDrained(mesh: Mesh, server: { service: Service } & PublicPort): Promise<void> {
  superviseServer(mesh, server);
  await supervised.tell({ kind: "started" });
  await server.closed;
}

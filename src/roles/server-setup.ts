import type { Values } from "../cli/options/option-spec.js";
import type { SERVER_OPTIONS } from "../cli/options/options.js";
import { startTracing } from "../cli/options/telemetry-options.js";
import { checkNamespace, defaultNamespace, serviceNameOf } from "../discovery/endpoint.js";
import { connect, type Mesh } from "../mesh/mesh.js";
import type { ListenOptions, Service } from "../mesh/service.js";
import { onStopSignal } from "../supervisor/stop-signals.js";
import { supervised } from "../supervisor/supervisor.js";
import { createLogger } from "../telemetry/logger.js";
import type { PublicPort } from "./public-port.js";

export type ServerValues = Values<typeof SERVER_OPTIONS>;

export async function connectAs(
  role: string,
  values: ServerValues & { peerTimeout?: number; endpoint?: string | undefined },
): Promise<Mesh> {
  const { logLevel, logFormat, peerTimeout } = values;
  const peerTimeoutMs = peerTimeout === undefined ? undefined : peerTimeout * 1000;
  const logger = createLogger(role, logLevel, logFormat);
  await startTracing(role, values, logger);
  return connect({ ...values, meshService: serviceOf(role, values), peerTimeoutMs, logger });
}

/** Who a process is to Consul Connect. `up` without a gateway of its own only watches, whatever its workers serve. */
export function serviceOf(
  role: string,
  values: { namespace: string | undefined; endpoint?: string | undefined },
): string {
  const namespace = namespaceOf(values);
  if (role === "up" || role === "operator") return serviceNameOf({ namespace, component: "operator" });
  return serviceNameOf(values.endpoint ?? { namespace, component: role });
}

export function namespaceOf({ namespace }: Pick<ServerValues, "namespace">): string {
  return namespace === undefined ? defaultNamespace() : checkNamespace(namespace, "--namespace");
}

export function listenOptions(
  { host, meshHost = host, advertise, meshPort, metricsPort, drainTimeout }: ServerValues,
  defaultPort: number,
): ListenOptions {
  const port = meshPort ?? defaultPort;
  return { host: meshHost, advertise, port, metricsHost: host, metricsPort, drainTimeoutMs: drainTimeout * 1000 };
}

/** Announces a server that has a public port, and lets a signal drain it. */
export function superviseServer(mesh: Mesh, { service, publicUrl }: { service: Service } & PublicPort): void {
  onStopSignal(() => void service.drain());
  mesh.logger.info({ url: publicUrl, mesh: service.address }, `${service.id} is listening`);
}

export async function runUntilDrained(
  role: string,
  values: ServerValues,
  open: (mesh: Mesh) => Promise<{ service: Service } & PublicPort>,
): Promise<void> {
  const mesh = await connectAs(role, values);
  try {
    const server = await open(mesh);
    superviseServer(mesh, server);
    supervised.onDrain((timeoutMs) => void server.service.drain(timeoutMs));
    await supervised.tell({ kind: "started" });
    await server.closed;
  } finally {
    await mesh.close();
  }
}

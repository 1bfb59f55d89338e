import { formatAddress, isWildcard } from "../../common/address.js";
import { type RunningGateway, startGateway } from "../../gateway/start-gateway.js";
import type { Mesh } from "../../mesh/mesh.js";
import type { Values } from "../option-spec.js";
import { DEFAULT_MESH_PORT, GATEWAY_OPTIONS, SERVER_OPTIONS } from "../options.js";
import { openPublicPort } from "../public-port.js";
import { connectAs, listenOptions, namespaceOf } from "../server-setup.js";
import { onStopSignal } from "../stop-signals.js";

export const GATEWAY_COMMAND_OPTIONS = { ...GATEWAY_OPTIONS, ...SERVER_OPTIONS };
type GatewayValues = Values<typeof GATEWAY_COMMAND_OPTIONS>;

/** How long a starting gateway keeps its public port shut while it learns the mesh. */
const FIRST_VIEW_TIMEOUT_MS = 2000;

export interface OpenGateway extends RunningGateway {
  /** The public port as HOST:PORT, for a client on this machine. */
  publicAddress: string;
  closed: Promise<void>;
}

export async function openGateway(mesh: Mesh, values: GatewayValues): Promise<OpenGateway> {
  const { router, maxFailovers, maxRequests, host } = values;
  const running = await startGateway(mesh, {
    namespace: namespaceOf(values),
    router,
    maxFailovers,
    failoverTimeoutMs: values.failoverTimeout * 1000,
    listen: { ...listenOptions(values, DEFAULT_MESH_PORT), maxRequests },
  });
  await running.peers.settled(FIRST_VIEW_TIMEOUT_MS);
  const { port, closed } = await openPublicPort(running, host, values.port);
  return { ...running, closed, publicAddress: formatAddress({ host: isWildcard(host) ? "127.0.0.1" : host, port }) };
}

export async function runGateway(values: GatewayValues): Promise<void> {
  const mesh = connectAs("gateway", values);
  try {
    const { service, publicAddress, closed } = await openGateway(mesh, values);
    onStopSignal(() => void service.drain());
    mesh.logger.info({ url: `http://${publicAddress}`, mesh: service.address }, `${service.id} is listening`);
    await closed;
  } finally {
    await mesh.close();
  }
}

import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { connect } from "../mesh/mesh.js";
import { describeMesh, type MeshStatus } from "../mesh/mesh-status.js";
import { createLogger } from "../telemetry/logger.js";
import { parseGatewayUrl } from "./gateway-url.js";
import type { Values } from "./option-spec.js";
import { DISCOVERY_OPTIONS, URL_OPTION } from "./options.js";
import { namespaceOf } from "./server-setup.js";

export const MESH_SOURCE_OPTIONS = { ...URL_OPTION, ...DISCOVERY_OPTIONS };
export type MeshSource = Values<typeof MESH_SOURCE_OPTIONS>;

const TIMEOUT_MS = 5000;

/** From the registry if one is named, and otherwise from a gateway's public port. */
export function readMesh(source: MeshSource): Promise<MeshStatus> {
  const registry = source.consul ?? source.join ?? process.env.CONSUL_HTTP_ADDR;
  return registry && !source.url ? readRegistry(source, registry) : readGateway(parseGatewayUrl(source.url).origin);
}

async function readRegistry(source: MeshSource, name: string): Promise<MeshStatus> {
  const mesh = connect({ consul: source.consul, join: source.join, logger: createLogger("stator", "warn") });
  try {
    const peers = mesh.peers(namespaceOf(source));
    await peers.settled(TIMEOUT_MS);
    if (!peers.synced) throw new StatorError(Code.Unavailable, `${name} did not answer within ${TIMEOUT_MS} ms`);
    return await describeMesh(peers);
  } finally {
    await mesh.close();
  }
}

async function readGateway(origin: string): Promise<MeshStatus> {
  try {
    const response = await fetch(`${origin}/v1/mesh`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`it answered ${response.status}`);
    return (await response.json()) as MeshStatus;
  } catch (error) {
    const reason = messageOf((error as Error).cause ?? error);
    const message = `cannot read the mesh from ${origin}: ${reason}; give --url, --consul or --join`;
    throw new StatorError(Code.Unavailable, message, { cause: error });
  }
}

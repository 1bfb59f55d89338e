import { fetchGatewayJson, GATEWAY_URL_OPTIONS } from "../cli/options/gateway-url.js";
import type { Values } from "../cli/options/option-spec.js";
import { DISCOVERY_OPTIONS } from "../cli/options/options.js";
import { OPERATOR_SECURITY_OPTIONS } from "../cli/options/security-options.js";
import { Code, StatorError } from "../common/stator-error.js";
import { serviceNameOf } from "../discovery/endpoint.js";
import { connect, type Mesh } from "../mesh/mesh.js";
import { describeMesh, type MeshStatus } from "../mesh/mesh-status.js";
import { PlannerLinks } from "../mesh/planner-links.js";
import { namespaceOf } from "./server-setup.js";

/** For a command that calls mesh ports. */
export const OPERATOR_OPTIONS = { ...DISCOVERY_OPTIONS, ...OPERATOR_SECURITY_OPTIONS };
type OperatorValues = Values<typeof OPERATOR_OPTIONS>;

export const MESH_SOURCE_OPTIONS = { ...GATEWAY_URL_OPTIONS, ...OPERATOR_OPTIONS };
export type MeshSource = Values<typeof MESH_SOURCE_OPTIONS>;

const TIMEOUT_MS = 5000;

/** Runs `work` with a connection to the mesh, for a command that serves nothing. */
export async function asOperator<T>(values: OperatorValues, work: (mesh: Mesh) => Promise<T>): Promise<T> {
  const meshService = values.meshService ?? serviceNameOf({ namespace: namespaceOf(values), component: "operator" });
  const mesh = connect({ ...values, meshService });
  return work(mesh).finally(() => mesh.close());
}

export function registryOf({ consul, join }: OperatorValues): string | undefined {
  return consul ?? join ?? process.env.CONSUL_HTTP_ADDR;
}

/** From the registry if one is named, and otherwise from a gateway's public port. */
export function readMesh(source: MeshSource): Promise<MeshStatus> {
  const registry = registryOf(source);
  if (!registry || source.url) return readGateway(source);
  return asOperator(source, async (mesh) => {
    const peers = mesh.peers(namespaceOf(source));
    await peers.settled(TIMEOUT_MS);
    if (!peers.synced) throw new StatorError(Code.Unavailable, `${registry} did not answer within ${TIMEOUT_MS} ms`);
    const planners = new PlannerLinks(peers);
    await planners.settled(TIMEOUT_MS);
    return describeMesh(peers, planners).finally(planners.close);
  });
}

async function readGateway(source: MeshSource): Promise<MeshStatus> {
  try {
    return (await fetchGatewayJson(source, "/v1/mesh")) as MeshStatus;
  } catch (cause) {
    const { code, message } = StatorError.from(cause);
    throw code === Code.Unavailable
      ? new StatorError(code, `${message}; give --url, --consul or --join`, { cause })
      : cause;
  }
}

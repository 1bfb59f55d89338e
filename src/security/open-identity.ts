import { splitList } from "../common/comma-list.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { consulAccess } from "../discovery/consul/consul-access.js";
import type { DiscoveryOptions } from "../discovery/open-registry.js";
import type { Logger } from "../telemetry/logger.js";
import { ConnectApi } from "./connect-api.js";
import { ConnectIdentity } from "./connect-identity.js";
import { FileIdentity } from "./file-identity.js";
import type { MeshIdentity } from "./mesh-identity.js";

export interface IdentityOptions extends DiscoveryOptions {
  /** Mutual TLS with Consul Connect's certificates and intentions. With `join`, the agent is CONSUL_HTTP_ADDR. */
  meshTls?: "consul" | undefined;
  /** Who this process is to Consul Connect: NAMESPACE-COMPONENT, if it serves an endpoint. */
  meshService?: string | undefined;
  /** Mutual TLS from PEM files: the paths of this process's certificate, its key, and the roots to trust. */
  meshCert?: string | undefined;
  meshKey?: string | undefined;
  meshCa?: string | undefined;
}

/** Undefined for a mesh in plain text. */
export function openIdentity(options: IdentityOptions, logger: Logger): MeshIdentity | undefined {
  const { meshTls, meshCert: cert, meshKey: key, meshCa: ca } = options;
  if ((cert ?? key ?? ca) === undefined) return meshTls === undefined ? undefined : fromConsul(options, logger);
  if (meshTls) throw new StatorError(Code.InvalidArgument, "give either --mesh-tls consul or --mesh-cert, not both");
  if (cert && key && ca) return new FileIdentity({ cert, key, ca }, logger);
  throw new StatorError(Code.InvalidArgument, "give --mesh-cert, --mesh-key and --mesh-ca together");
}

function fromConsul(options: IdentityOptions, logger: Logger): MeshIdentity {
  const { meshTls, meshService } = options;
  if (meshTls !== "consul") throw invalid("meshTls", 'must be "consul"', meshTls);
  if (!meshService || !/^[a-z\d-]{1,127}$/.test(meshService)) {
    throw invalid("meshService", "must be a service's name, in lower-case letters, digits and hyphens", meshService);
  }
  const agents = splitList(options.consul ?? process.env.CONSUL_HTTP_ADDR).map((each) => consulAccess(each, options));
  if (agents.length > 0) return new ConnectIdentity(meshService, new ConnectApi(agents), logger);
  throw new StatorError(Code.InvalidArgument, "--mesh-tls consul needs an agent: give --consul or CONSUL_HTTP_ADDR");
}

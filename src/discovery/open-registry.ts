import { splitList } from "../common/comma-list.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { ClientSecurity } from "../rpc/grpc-channel.js";
import type { Logger } from "../telemetry/logger.js";
import { type ConsulOptions, consulAccess } from "./consul/consul-access.js";
import { ConsulServer } from "./consul/consul-server.js";
import { GatewayServer } from "./gateway-server.js";
import { MemoryRegistry } from "./memory-registry.js";
import type { Registry } from "./registry.js";
import { RetryingRegistry } from "./retrying-registry.js";

/** With neither `consul` nor `join`, the registry lives in this process. A string may list several, with commas. */
export interface DiscoveryOptions extends ConsulOptions {
  /** Consul agents, tried in turn. Defaults to CONSUL_HTTP_ADDR, unless `join` is given. */
  consul?: string | readonly string[] | undefined;
  /** Gateways' mesh ports as HOST:PORT, tried in turn. */
  join?: string | readonly string[] | undefined;
}

export function openRegistry(
  options: DiscoveryOptions & { security?: ClientSecurity },
  logger: Logger,
  outageGraceMs?: number,
): Registry {
  const gateways = splitList(options.join);
  const agents = splitList(options.consul ?? (gateways.length > 0 ? undefined : process.env.CONSUL_HTTP_ADDR));
  if (gateways.length > 0 && agents.length > 0) {
    throw new StatorError(Code.InvalidArgument, "give either consul or join, not both", { field: "join" });
  }
  const hasAlternative = agents.length > 1;
  const servers = [
    ...gateways.map((address) => new GatewayServer(address, options.security)),
    ...agents.map((address) => new ConsulServer(consulAccess(address, options), { logger, hasAlternative })),
  ];
  return servers.length > 0 ? new RetryingRegistry(servers, logger, outageGraceMs) : new MemoryRegistry();
}

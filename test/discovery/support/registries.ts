import { onTestFinished } from "vitest";
import { type DiscoveryOptions, openRegistry } from "../../../src/discovery/open-registry.js";
import { RegisterServer } from "../../../src/discovery/register-server.js";
import type { Registry } from "../../../src/discovery/registry.js";
import { GrpcServer } from "../../../src/rpc/grpc-server.js";
import { HealthState } from "../../../src/rpc/health.js";
import { withStandardServices } from "../../../src/rpc/reflection.js";
import { createLogger, type Logger } from "../../../src/telemetry/logger.js";
import { ConsulAgent } from "../../support/consul.js";

// Each of these ends with the test that made it.

export function registryFor(options: DiscoveryOptions & { logger?: Logger; graceMs?: number }): Registry {
  const registry = openRegistry(options, options.logger ?? createLogger("test", "silent"), options.graceMs);
  onTestFinished(() => registry.close());
  return registry;
}

/** The part of a gateway that `--join` talks to. */
export async function relayFor(registry: Registry, { id = "relay", graceMs = undefined as number | undefined } = {}) {
  const relay = new RegisterServer(registry, id, graceMs);
  const server = new GrpcServer(
    withStandardServices([relay.binding], new HealthState()),
    createLogger("test", "silent"),
  );
  const address = `127.0.0.1:${await server.listen("127.0.0.1", 0)}`;
  onTestFinished(async () => {
    relay.close();
    await server.close();
  });
  return { address, close: () => relay.close() };
}

/** Not yet started. */
export async function ownAgent(flags: string[] = [], token?: string): Promise<ConsulAgent> {
  const agent = await ConsulAgent.onLoopback(flags, token);
  onTestFinished(() => agent.kill());
  return agent;
}

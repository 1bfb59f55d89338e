import type { RunningGateway } from "../gateway/start-gateway.js";
import { describeMesh, type MeshStatus } from "../mesh/mesh-status.js";
import { createHttpHandler } from "../openai/http-routes.js";
import { GenerateServer } from "../rpc/generate-server.js";
import type { GenerateHandler } from "../rpc/generate-types.js";
import { HealthState } from "../rpc/health.js";
import { PublicServer } from "../rpc/public-server.js";
import { withStandardServices } from "../rpc/reflection.js";

export interface PublicPort {
  port: number;
  /** Resolves once the gateway has drained and this port has closed after it. */
  closed: Promise<void>;
}

/** Puts a gateway's edges, OpenAI HTTP and GenerateService, on its public port. */
export async function openPublicPort(running: RunningGateway, host: string, port: number): Promise<PublicPort> {
  const { gateway, service, peers } = running;
  const { catalog } = gateway;
  const { requests } = service;
  const generate: GenerateHandler = (start, context) => gateway.generate(start, context);

  const health = new HealthState();
  const updateHealth = (): void => {
    health.serving = !requests.draining && catalog.models.length > 0;
  };
  catalog.changes.listen(updateHealth);
  void service.draining.then(updateHealth);
  updateHealth();

  // Callers who ask at the same time share one round of questions to the instances.
  let describing: Promise<MeshStatus> | undefined;
  const http = createHttpHandler({
    generate,
    requests,
    models: () =>
      catalog.models.map((name) => ({
        name,
        contextLength: Math.max(...catalog.find(name).map((pool) => pool.contextLength)),
      })),
    health: () => {
      const status = health.serving ? "ready" : requests.draining ? "draining" : "no model is ready";
      return { ready: health.serving, details: { status, models: catalog.models, failures: catalog.failures } };
    },
    mesh: () => {
      describing ??= describeMesh(peers).finally(() => {
        describing = undefined;
      });
      return describing;
    },
  });

  const rpc = new GenerateServer(generate, requests);
  const server = new PublicServer(withStandardServices([rpc.binding], health), http);
  const boundPort = await server.listen(host, port);
  const closed = service.closed.then(() => {
    rpc.endStreams();
    health.close();
    return server.close();
  });
  return { port: boundPort, closed };
}

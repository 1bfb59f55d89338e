import { RegisterServer } from "../discovery/register-server.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { type ListenOptions, newInstanceId, type Service } from "../mesh/service.js";
import { ModelCatalog } from "../router/model-catalog.js";
import type { PolicyName } from "../router/routing-policy.js";
import { WorkerPool } from "../router/worker-pool.js";
import type { FailoverLimits } from "./failover.js";
import { Gateway } from "./gateway.js";

export interface GatewayOptions extends FailoverLimits {
  namespace: string;
  router: PolicyName;
  listen: ListenOptions;
}

export interface RunningGateway {
  gateway: Gateway;
  /** Its mesh port. Requests that come by the public port count among this service's too, and drain with it. */
  service: Service;
  peers: PeerSet;
}

/** Starts the gateway role on its mesh port. */
export async function startGateway(mesh: Mesh, options: GatewayOptions): Promise<RunningGateway> {
  const id = newInstanceId("gateway");
  const peers = mesh.peers(options.namespace);
  const catalog = new ModelCatalog(peers, (card) => new WorkerPool(card, options.router));
  const gateway = new Gateway(catalog, options, mesh.logger);
  const registerServer = new RegisterServer(mesh.registry, id);
  const stop = (): void => {
    registerServer.close();
    catalog.close();
  };
  const stats = (): Record<string, number> => ({
    bookings: catalog.pools.reduce((sum, pool) => sum + pool.bookings, 0),
    failovers: gateway.failovers,
  });
  try {
    const service = await mesh.serve(
      `${options.namespace}.gateway.generate`,
      (start, context) => gateway.generate(start, context),
      { ...options.listen, id, role: Role.GATEWAY, services: [registerServer.binding], stats },
    );
    void service.draining.then(() => registerServer.close());
    void service.closed.then(stop);
    return { gateway, service, peers };
  } catch (error) {
    stop();
    throw error;
  }
}

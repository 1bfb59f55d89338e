import { Code, StatorError } from "../common/stator-error.js";
import { RegisterServer } from "../discovery/register-server.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { type ListenOptions, newInstanceId, type Service } from "../mesh/service.js";
import { embedBinding, type RowsHandler } from "../rpc/embed/server.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import type { ServiceBinding } from "../rpc/service-binding.js";
import { type TranscribeHandler, transcribeBinding } from "../rpc/transcribe.js";
import { indexBinding } from "./divided/index-server.js";
import type { ModelCatalog } from "./model-catalog.js";
import { type CatalogOptions, type Routing, routerRouting } from "./open-routing.js";
import { routerMetrics } from "./router-metrics.js";
import { RouterServer } from "./router-server.js";
import type { WorkerPool } from "./worker-pool.js";

export interface RouterOptions extends CatalogOptions {
  namespace: string;
  listen: ListenOptions;
}

export interface RunningRouter {
  /** Its mesh port. */
  service: Service;
  peers: PeerSet;
  catalog: ModelCatalog;
  routerServer: RouterServer;
}

/** What makes a router a gateway. */
export interface GatewayPart {
  id: string;
  routing: Routing;
  generate: GenerateHandler;
  computeRows: RowsHandler;
  transcribe: TranscribeHandler;
  /** More for its mesh port. */
  services: ServiceBinding[];
  stats(): Record<string, number>;
}

/** Opens a mesh port with RouterService and RegisterService. The routing closes with it. */
export async function startRouter(mesh: Mesh, options: RouterOptions, gateway?: GatewayPart): Promise<RunningRouter> {
  const component = gateway ? "gateway" : "router";
  const id = gateway?.id ?? newInstanceId(component);
  // A router drops connections that the other users of its mesh may need.
  const peers = gateway ? mesh.peers(options.namespace) : mesh.openPeers(options.namespace);
  const routing = gateway?.routing ?? routerRouting(peers, id, options);
  const close = (): void => {
    routing.close();
    if (!gateway) peers.close();
  };
  const { catalog, index } = routing;
  const servesIndex = !gateway && index !== undefined;
  const registerServer = new RegisterServer(mesh.registry, id, undefined, {
    listed: () => [...peers].map(({ instance }) => instance),
  });
  const routerServer = new RouterServer(catalog, undefined, index);
  const total = (count: (pool: WorkerPool) => number): number =>
    catalog.pools.reduce((sum, pool) => sum + count(pool), 0);
  const bookings = (): number => total(({ router }) => router.bookings);
  const indexedBlocks = (): number => total(({ router }) => router.view.index.size);
  const requests = (): Service["requests"] => service.requests;
  const jobs = gateway
    ? [
        embedBinding(gateway.computeRows, requests),
        transcribeBinding(gateway.transcribe, requests),
        ...gateway.services,
      ]
    : [];
  if (servesIndex) jobs.push(indexBinding(catalog));
  const service: Service = await mesh
    .serve(`${options.namespace}.${component}.generate`, gateway?.generate ?? refuseToGenerate, {
      ...options.listen,
      id,
      servesIndex,
      role: gateway ? Role.GATEWAY : Role.ROUTER,
      services: [registerServer.binding, routerServer.binding, ...jobs, ...(options.listen.services ?? [])],
      stats: () => ({ bookings: bookings(), indexedBlocks: indexedBlocks(), ...gateway?.stats() }),
    })
    .catch((error) => {
      close();
      throw error;
    });
  void service.draining.then(() => registerServer.close());
  void service.closed.then(close);
  service.metrics.push(...routerMetrics(catalog));
  return { service, peers, catalog, routerServer };
}

function refuseToGenerate(): never {
  throw new StatorError(Code.Unimplemented, "a router only picks workers: call FindBestWorker, or call a gateway");
}

import type { Socket } from "node:net";
import type { Server as TlsServer } from "node:tls";
import { openGuard } from "../access/open-guard.js";
import { openTls } from "../access/public-tls.js";
import { errorBody } from "../api/openai/error-body.js";
import { type AccessValues, keysIn } from "../cli/options/access-options.js";
import { formatAddress, isWildcard } from "../common/address.js";
import type { Siblings } from "../common/siblings.js";
import { Code, StatorError } from "../common/stator-error.js";
import { createCorsPolicy } from "../http/cors.js";
import { sendJson } from "../http/json.js";
import { PublicServer } from "../http/public-server.js";
import { createHttpRouter, getJson, withDefaults } from "../http/router.js";
import type { Guard, HttpRoutes } from "../http/types.js";
import { describeMesh, type MeshStatus } from "../mesh/mesh-status.js";
import { metricsRoute } from "../mesh/metrics-server.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { Service } from "../mesh/service.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import type { Access } from "../rpc/admission.js";
import { HealthState } from "../rpc/health.js";
import { withStandardServices } from "../rpc/reflection.js";
import type { ServiceBinding } from "../rpc/service-binding.js";
import type { WatchOptions } from "../security/watched-files.js";
import type { Logger } from "../telemetry/logger.js";
import { type MeshSources, meshBinding } from "./mesh-service.js";
import { scaleRoute } from "./scale-edges.js";

/** How long a starting server keeps its public port shut while it learns the mesh. */
const FIRST_VIEW_TIMEOUT_MS = 2000;

/** A gateway or a router, running on its mesh port. */
export interface RoutingRole {
  service: Service;
  peers: PeerSet;
  catalog: ModelCatalog;
}

/** For a port that several processes serve. The first opens it, and the others only `accept`. */
export interface PortSharing {
  siblings: Siblings;
  /** The first process's. It says whether another has taken the connection. */
  handOver?: (socket: Socket) => boolean;
}

export interface PublicPort {
  /** Serves a connection that another process accepted. */
  accept(socket: Socket): void;
  /** HOST:PORT, for a client on this machine. */
  publicAddress: string;
  /** The same with its scheme. */
  publicUrl: string;
  needsKey: boolean;
  /** Resolves once the role has drained and this port has closed after it. */
  closed: Promise<void>;
}

/** Serves a role's own RPCs and routes, beside health, mesh state and metrics. `access` covers those of its own. */
export async function openPublicPort(
  role: RoutingRole,
  values: { host: string; port: number; corsOrigin?: string | undefined } & AccessValues,
  edges: {
    bindings: readonly ServiceBinding[];
    routes: HttpRoutes;
    access?: Access;
    sharing?: PortSharing | undefined;
  } & Pick<MeshSources, "activity">,
  logger: Logger,
): Promise<PublicPort> {
  const { service, catalog } = role;
  const { host, port, corsOrigin } = values;
  const { sharing } = edges;
  const watching = new AbortController();
  void service.closed.then(() => watching.abort());
  const { guard, tls } = await openAccess(
    values,
    service.requests.rejections,
    { logger, signal: watching.signal },
    sharing?.siblings,
  );
  await role.peers.settled(FIRST_VIEW_TIMEOUT_MS);
  await catalog.planners.settled(FIRST_VIEW_TIMEOUT_MS);
  const health = new HealthState();
  const updateHealth = (): void => {
    health.serving = !service.requests.draining && catalog.offered.length > 0;
  };
  catalog.changes.listen(updateHealth);
  void service.draining.then(updateHealth);
  updateHealth();

  const { access, activity } = edges;
  const describe = meshDescriber(role);
  const bindings = [
    ...edges.bindings,
    meshBinding({ catalog, describe, renderMetrics: service.renderMetrics, activity }),
  ];
  const own = withDefaults(edges.routes, { access });
  // Routes of no dialect, and unknown paths, give errors in OpenAI's shape.
  const http = createHttpRouter({ ...own, ...stateRoutes(role, health, describe) }, errorBody, logger, guard);
  const cors = corsOrigin === undefined ? undefined : createCorsPolicy(corsOrigin.split(","));
  const server = new PublicServer(withStandardServices(bindings, health), http, logger, {
    cors,
    guard,
    access,
    tls,
    handOver: sharing?.handOver,
  });
  const boundPort = sharing && !sharing.handOver ? port : await server.listen(host, port);
  const closed = service.closed.then(() => {
    health.close();
    return server.close();
  });
  const publicAddress = formatAddress({ host: isWildcard(host) ? "127.0.0.1" : host, port: boundPort });
  return {
    accept: server.accept,
    publicAddress,
    publicUrl: `${tls ? "https" : "http"}://${publicAddress}`,
    needsKey: guard !== undefined,
    closed,
  };
}

/** Callers who ask at the same time share one round of questions to the instances. */
function meshDescriber({ peers, catalog }: RoutingRole): () => Promise<MeshStatus> {
  let describing: Promise<MeshStatus> | undefined;
  return () => {
    describing ??= describeMesh(peers, catalog.planners).finally(() => {
      describing = undefined;
    });
    return describing;
  };
}

function stateRoutes(
  { service, catalog }: RoutingRole,
  health: HealthState,
  describe: () => Promise<MeshStatus>,
): HttpRoutes {
  return {
    "/live": { ...getJson(() => ({ status: "live" })), access: "open" },
    "/health": {
      method: "GET",
      access: "open",
      serve(_, response, { caller }) {
        const status = health.serving ? "ready" : service.requests.draining ? "draining" : "no model is ready";
        const { models, failures, loading, registryFault } = catalog;
        const details = caller.operator && { models, failures, registryFault, ...(loading.length > 0 && { loading }) };
        sendJson(response, health.serving ? 200 : 503, { status, ...details });
      },
    },
    "/v1/mesh/scale": scaleRoute(catalog.planners),
    "/v1/mesh": { ...getJson(describe), access: "operator" },
    "/metrics": metricsRoute(service.renderMetrics),
  };
}

export async function openAccess(
  { tlsCert, tlsKey, apiKey, apiKeysFile: file, rateLimit, maxOpenRequests, tokenLimit, shareCache }: AccessValues,
  rejections: Record<string, number>,
  options: WatchOptions,
  siblings?: Siblings,
): Promise<{ guard: Guard | undefined; tls: TlsServer | undefined }> {
  if (!tlsCert !== !tlsKey) throw new StatorError(Code.InvalidArgument, "give both --tls-cert and --tls-key");
  if ((rateLimit || maxOpenRequests || tokenLimit) && !apiKey && !file) {
    const flag = rateLimit ? "--rate-limit" : tokenLimit ? "--token-limit" : "--max-open-requests";
    throw new StatorError(Code.InvalidArgument, `${flag} is for each API key: give --api-key or --api-keys-file`);
  }
  const keys = apiKey ? keysIn(apiKey) : [];
  return {
    guard: await openGuard(
      { keys, file, rateLimit, maxOpenRequests, tokenLimit, shareCache },
      rejections,
      options,
      siblings,
    ),
    tls: tlsCert && tlsKey ? await openTls(tlsCert, tlsKey, options) : undefined,
  };
}

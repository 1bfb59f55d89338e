import { routingServicesOf } from "../discovery/endpoint.js";
import type { Mesh } from "../mesh/mesh.js";
import { newInstanceId } from "../mesh/service.js";
import { RemoteRouter } from "../router/remote-router.js";
import { createCatalog, type RouterOptions, type RunningRouter, startRouter } from "../router/start-router.js";
import type { Caller } from "../rpc/admission.js";
import { type DispatchOptions, Gateway } from "./gateway.js";
import { loadBinding } from "./load-binding.js";
import { MeshUsage } from "./usage/mesh-usage.js";
import { usageBinding } from "./usage/usage-edges.js";
import { Waker } from "./waker.js";

export interface GatewayOptions extends RouterOptions, DispatchOptions {
  /** The HOST:PORT of a standalone router to ask first. */
  remoteRouter?: string | undefined;
}

/** Requests that come by the public port count among `service`'s too, and drain with it. */
export interface RunningGateway extends RunningRouter {
  gateway: Gateway;
  usage: MeshUsage;
}

/** Starts the gateway role on its mesh port. */
export async function startGateway(mesh: Mesh, options: GatewayOptions): Promise<RunningGateway> {
  const { logger } = mesh;
  const link = { logger, security: mesh.security.client, services: routingServicesOf(options.namespace) };
  const remote = options.remoteRouter === undefined ? undefined : new RemoteRouter(options.remoteRouter, link);
  const catalog = createCatalog(mesh, remote ? { ...options, router: "least-loaded" } : options);
  const id = newInstanceId("gateway");
  const onRequest = (caller: Caller): void => usage.follow(caller);
  const waker = new Waker(catalog, id);
  const gateway = new Gateway({ id, catalog, logger, placer: remote, onRequest, wake: waker.wake }, options);
  const { monitor } = gateway;
  const usage: MeshUsage = new MeshUsage(monitor.usage, id, mesh.peers(options.namespace));
  const running = await startRouter(mesh, options, catalog, {
    id,
    generate: (start, context) => gateway.generate(start, context),
    computeRows: (request, context) => gateway.computeRows(request, context),
    transcribe: (request, context) => gateway.transcribe(request, context),
    services: [usageBinding(() => usage.local), loadBinding(monitor)],
    stats: () => ({ failovers: monitor.failovers, queued: monitor.queued, waking: waker.waiting }),
  }).catch((error) => {
    remote?.close();
    throw error;
  });
  void running.service.draining.then(() => waker.drain());
  void running.service.closed.then(() => remote?.close());
  running.service.requests.onRefused = gateway.countRefusal.bind(gateway);
  running.service.metrics.push(...monitor.metrics("stator"), {
    name: "stator_router_fallbacks_total",
    help: "Requests routed by load because the standalone router gave no usable answer.",
    read: () => remote?.fallbacks ?? 0,
  });
  return { ...running, gateway, usage };
}

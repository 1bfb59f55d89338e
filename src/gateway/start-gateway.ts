import type { Siblings } from "../common/siblings.js";
import { routingServicesOf } from "../discovery/endpoint.js";
import type { Mesh } from "../mesh/mesh.js";
import { newInstanceId } from "../mesh/service.js";
import { gatewayRouting } from "../router/open-routing.js";
import { type RouterOptions, type RunningRouter, startRouter } from "../router/start-router.js";
import type { Caller } from "../rpc/admission.js";
import { type DispatchOptions, Gateway } from "./gateway.js";
import { loadBinding } from "./load-binding.js";
import { MeshUsage } from "./usage/mesh-usage.js";
import { usageBinding } from "./usage/usage-edges.js";
import { Waker } from "./waker.js";

export interface GatewayOptions extends RouterOptions, DispatchOptions {
  /** The HOST:PORT of a standalone router to ask first, or `discover`. */
  remoteRouter?: string | undefined;
  /** For a further process of a gateway: the instance id of the first, with which its own begins. */
  firstId?: string | undefined;
  siblings?: Siblings | undefined;
}

/** Requests that come by the public port count among `service`'s too, and drain with it. */
export interface RunningGateway extends RunningRouter {
  gateway: Gateway;
  usage: MeshUsage;
}

/** Starts the gateway role on its mesh port. */
export async function startGateway(mesh: Mesh, options: GatewayOptions): Promise<RunningGateway> {
  const { logger } = mesh;
  const { siblings } = options;
  const link = { logger, security: mesh.security.client, services: routingServicesOf(options.namespace) };
  const id = newInstanceId(options.firstId ?? "gateway");
  const routing = gatewayRouting(mesh.peers(options.namespace), id, options, link);
  const { catalog, placer } = routing;
  const onRequest = (caller: Caller): void => usage.follow(caller);
  const waker = new Waker(catalog, id);
  const gateway = new Gateway({ id, catalog, logger, placer, onRequest, wake: waker.wake, siblings }, options);
  const { monitor } = gateway;
  const usage: MeshUsage = new MeshUsage(monitor.usage, id, mesh.peers(options.namespace), options.firstId);
  const running = await startRouter(mesh, options, {
    id,
    routing,
    generate: (start, context) => gateway.generate(start, context),
    computeRows: (request, context) => gateway.computeRows(request, context),
    transcribe: (request, context) => gateway.transcribe(request, context),
    services: [usageBinding(() => usage.local), loadBinding(monitor)],
    stats: () => ({ failovers: monitor.failovers, queued: monitor.queued, waking: waker.waiting }),
  });
  void running.service.draining.then(() => waker.drain());
  running.service.requests.onRefused = gateway.countRefusal.bind(gateway);
  running.service.metrics.push(...monitor.metrics("stator"), {
    name: "stator_router_fallbacks_total",
    help: "Requests routed by load because no standalone router gave a usable answer.",
    read: () => placer?.fallbacks ?? 0,
  });
  return { ...running, gateway, usage };
}

import type { Backend } from "../api/dialect.js";
import { dialectRoutes } from "../api/dialects.js";
import { ACCESS_OPTIONS, TENANT_OPTIONS } from "../cli/options/access-options.js";
import { REMOTE_PREFILL_OPTIONS, remotePrefillOf } from "../cli/options/disaggregation.js";
import type { Values } from "../cli/options/option-spec.js";
import { DEFAULT_MESH_PORT, GATEWAY_OPTIONS, SERVER_OPTIONS } from "../cli/options/options.js";
import { watchActivity } from "../dashboard/activity.js";
import { dashboardRoutes } from "../dashboard/dashboard-routes.js";
import { watchSharedActivity } from "../dashboard/shared-activity.js";
import { adapterBinding, adapterRoutes } from "../gateway/adapters/adapter-edges.js";
import { MeshAdapters } from "../gateway/adapters/mesh-adapters.js";
import { type RunningGateway, startGateway } from "../gateway/start-gateway.js";
import { usageBinding, usageRoutes } from "../gateway/usage/usage-edges.js";
import type { Mesh } from "../mesh/mesh.js";
import type { ListenOptions } from "../mesh/service.js";
import { embedBinding } from "../rpc/embed/server.js";
import { GenerateServer } from "../rpc/generate/server.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { modelBinding } from "../rpc/models.js";
import type { ServiceBinding } from "../rpc/service-binding.js";
import { transcribeBinding } from "../rpc/transcribe.js";
import { openPublicPort, type PortSharing, type PublicPort } from "./public-port.js";
import { listenOptions, namespaceOf } from "./server-setup.js";

export const GATEWAY_COMMAND_OPTIONS = {
  ...GATEWAY_OPTIONS,
  ...ACCESS_OPTIONS,
  ...TENANT_OPTIONS,
  ...REMOTE_PREFILL_OPTIONS,
  ...SERVER_OPTIONS,
};
type GatewayValues = Values<typeof GATEWAY_COMMAND_OPTIONS>;

/** Starts the gateway role, and puts its edges, the HTTP dialects and their gRPC services, on its public port. `services` join its mesh port. */
export async function openGateway(
  mesh: Mesh,
  values: GatewayValues,
  services: ServiceBinding[] = [],
  sharing?: PortSharing & Pick<ListenOptions, "onDrain"> & { firstId?: string },
): Promise<RunningGateway & PublicPort> {
  const running = await startGateway(mesh, {
    ...values,
    namespace: namespaceOf(values),
    firstId: sharing?.firstId,
    siblings: sharing?.siblings,
    remotePrefill: remotePrefillOf(values),
    stallTimeoutMs: values.stallTimeout * 1000,
    failoverTimeoutMs: values.failoverTimeout * 1000,
    queueTimeoutMs: values.queueTimeout * 1000,
    listen: {
      ...listenOptions(values, DEFAULT_MESH_PORT),
      maxRequests: values.maxRequests,
      services,
      onDrain: sharing?.onDrain,
    },
  });
  const { gateway, catalog, service, usage } = running;
  if (sharing) service.shareMetrics(sharing.siblings);
  const generate: GenerateHandler = (start, context) => gateway.generate(start, context);
  const backend: Backend = {
    generate,
    computeRows: gateway.computeRows.bind(gateway),
    transcribe: gateway.transcribe.bind(gateway),
    tokenize: gateway.tokenize.bind(gateway),
    detokenize: gateway.detokenize.bind(gateway),
    models: (asked, caller) => catalog.list(asked, caller?.models),
    requests: service.requests,
    siblings: sharing?.siblings,
  };
  const routes = dialectRoutes(backend);
  const rpc = new GenerateServer(generate, service.requests, mesh.logger);
  void service.closed.then(() => rpc.endStreams());
  const activity = sharing ? watchSharedActivity(running, sharing.siblings) : watchActivity(running);
  const readUsage = usage.report.bind(usage);
  const adapters = new MeshAdapters(catalog);
  const edges = {
    bindings: [
      rpc.binding,
      modelBinding(backend),
      usageBinding(readUsage),
      adapterBinding(adapters),
      embedBinding(backend.computeRows, () => service.requests),
      transcribeBinding(backend.transcribe, () => service.requests),
    ],
    routes: { ...routes, ...usageRoutes(readUsage), ...adapterRoutes(adapters), ...dashboardRoutes(activity) },
    activity,
    sharing,
  };
  return { ...running, ...(await openPublicPort(running, values, edges, mesh.logger)) };
}

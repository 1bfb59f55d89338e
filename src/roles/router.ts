import { ACCESS_OPTIONS } from "../cli/options/access-options.js";
import type { Values } from "../cli/options/option-spec.js";
import { DEFAULT_MESH_PORT, ROUTER_OPTIONS, SERVER_OPTIONS } from "../cli/options/options.js";
import type { Mesh } from "../mesh/mesh.js";
import { routerRoutes } from "../router/router-http.js";
import { type RunningRouter, startRouter } from "../router/start-router.js";
import type { ServiceBinding } from "../rpc/service-binding.js";
import { openPublicPort, type PublicPort } from "./public-port.js";
import { listenOptions, namespaceOf, runUntilDrained, withMesh } from "./server-setup.js";

export const ROUTER_COMMAND_OPTIONS = { ...ROUTER_OPTIONS, ...ACCESS_OPTIONS, ...SERVER_OPTIONS };
type RouterValues = Values<typeof ROUTER_COMMAND_OPTIONS>;

export async function openRouter(
  mesh: Mesh,
  values: RouterValues,
  services: ServiceBinding[] = [],
): Promise<RunningRouter & PublicPort> {
  const listen = { ...listenOptions(values, DEFAULT_MESH_PORT), services };
  const running = await startRouter(mesh, { ...values, namespace: namespaceOf(values), listen });
  const edges = { bindings: [running.routerServer.binding], routes: routerRoutes(running.routerServer) };
  // A pick tells whether any tenant's blocks are cached, and a booking steers everyone's requests.
  return { ...running, ...(await openPublicPort(running, values, { ...edges, access: "operator" }, mesh.logger)) };
}

export function runRouter(values: RouterValues): Promise<void> {
  return withMesh("router", values, async (mesh) => runUntilDrained(mesh, await openRouter(mesh, values)));
}

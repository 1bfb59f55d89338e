import type { RunningGateway } from "../gateway/start-gateway.js";
import { sendJson } from "../http/json.js";
import type { HttpRoute, HttpRoutes } from "../http/types.js";
import type { MeshStatus } from "../mesh/mesh-status.js";
import { generates } from "../request/model-kinds.js";
import type { ListedModel } from "../rpc/models.js";
import type { DashboardState, MeshView } from "./dashboard-state.js";
import { History, SAMPLE_INTERVAL_MS } from "./history.js";
import { sendPageFile } from "./page-files.js";

const MAX_RECENT = 50;

/** Fails to compile if /v1/mesh stops giving what the page reads. */
export type CheckedMeshView<Status extends MeshView = MeshStatus> = Status;

/** Returns the way to read what the page shows beside /v1/mesh. History is kept from now until the gateway closes. */
export function watchActivity(running: Pick<RunningGateway, "gateway" | "service" | "catalog">): () => DashboardState {
  const { gateway, service, catalog } = running;
  const history = new History(gateway.monitor.byModel);
  const timer = setInterval(() => history.sample(), SAMPLE_INTERVAL_MS).unref();
  void service.closed.then(() => clearInterval(timer));
  return () => ({
    gatewayId: service.id,
    models: catalog.models,
    chatModels: chatModelsOf(catalog.list()),
    lastMinute: history.lastMinute,
    history: history.samples,
    recent: gateway.monitor.recent.slice(-MAX_RECENT).reverse(),
    queued: gateway.monitor.queued,
  });
}

/** A model that has never been loaded may turn out not to generate, so it comes after those that are known to. */
function chatModelsOf(models: readonly ListedModel[]): string[] {
  const isUnknown = ({ kinds }: ListedModel): number => Number(kinds.length === 0);
  const generating = models.filter((model) => generates(model) && !model.aliasOf);
  return generating.sort((a, b) => isUnknown(a) - isUnknown(b)).map(({ name }) => name);
}

/** The page, its files, and its data. */
export function dashboardRoutes(state: () => DashboardState): HttpRoutes {
  const get = (access: "open" | "operator", serve: HttpRoute["serve"]) => ({ method: "GET" as const, access, serve });
  return {
    "/": get("open", (_, response) => sendPageFile(response, "index.html")),
    "/dashboard/": get("open", (_, response, { rest }) => sendPageFile(response, rest)),
    "/v1/dashboard": get("operator", (_, response) =>
      sendJson(response, 200, state(), { "cache-control": "no-store" }),
    ),
  };
}

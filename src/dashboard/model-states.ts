import type { RunningGateway } from "../gateway/start-gateway.js";
import type { Peer } from "../mesh/peer.js";
import { generates } from "../request/model-kinds.js";
import type { ListedModel } from "../rpc/models.js";
import type { LossView, ModelView } from "./dashboard-state.js";

type Sources = Pick<RunningGateway, "catalog" | "peers" | "gateway">;

/** Every model that is served, declared, or lately failed or lost, in the order of their names. */
export function modelStates({ catalog, peers, gateway }: Sources, losses: readonly LossView[]): ModelView[] {
  const { models: ready, failures, loading, offered } = catalog;
  const services = catalog.planners.declared.map(({ service }) => service);
  const listed = [...peers].filter(({ present }) => present);
  const adapters = [...catalog.adapters];
  const modelOf = ({ instance }: Peer): string => instance.card?.name ?? "";

  const stateOf = (name: string): Pick<ModelView, "state" | "cause"> => {
    if (ready.includes(name)) return { state: "ready", cause: "" };
    const own = services.filter(({ model }) => model === name);
    const lost = losses.filter(({ model }) => model === name);
    if (lost.some(({ restarting }) => restarting)) return { state: "restarting", cause: "" };
    const workers = listed.filter((peer) => modelOf(peer) === name && !peer.instance.failure);
    if (workers.some(({ setAside }) => setAside)) return { state: "down", cause: "" };
    if (loading.includes(name)) return { state: "loading", cause: "" };
    const cause = own.find(({ failure }) => failure)?.failure ?? failures.find(({ model }) => model === name)?.cause;
    if (cause) return { state: "failed", cause };
    if (offered.includes(name)) return { state: "unloaded", cause: "" };
    return { state: own.length > 0 && own.every(({ replicas }) => replicas === 0) ? "stopped" : "down", cause: "" };
  };

  const names = new Set([...listed.map(modelOf), ...[...services, ...failures, ...losses].map(({ model }) => model)]);
  names.delete("");
  return [...names].sort().map((name) => ({
    name,
    ...stateOf(name),
    queued: gateway.monitor.byModel.get(name)?.queued ?? 0,
    adapters: adapters.filter(([, base]) => base === name).map(([adapter]) => adapter),
  }));
}

/** A model that has never been loaded may turn out not to generate, so it comes after those that are known to. */
export function chatModelsOf(models: readonly ListedModel[]): string[] {
  const isUnknown = ({ kinds }: ListedModel): number => Number(kinds.length === 0);
  const generating = models.filter((model) => generates(model) && !model.aliasOf);
  return generating.sort((a, b) => isUnknown(a) - isUnknown(b)).map(({ name }) => name);
}

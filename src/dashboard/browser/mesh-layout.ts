import type { DashboardState, InstanceView, LossView, MeshView, ModelView, ServiceView } from "../dashboard-state.js";
import { count, number } from "./format.js";

const FRONT_ROLES = ["gateway", "router", "planner"];

/** An instance as the page draws it, which may be one that the registry no longer lists. */
export interface Member extends Omit<InstanceView, "state"> {
  state: InstanceView["state"] | "lost";
  loss?: LossView;
}

/** One model's part of the mesh. Instances that have no model share a last branch. */
export interface Branch {
  name: string | null;
  model: ModelView | undefined;
  members: Member[];
  services: ServiceView[];
}

export interface MeshLayout {
  fronts: Member[];
  branches: Branch[];
}

/** Joins the registry's list with what the gateway itself knows. */
export function meshLayout({ instances, gateways, services = [] }: MeshView, state: DashboardState): MeshLayout {
  const members = new Map<string, Member>([...gateways, ...instances].map((instance) => [instance.id, instance]));
  const unlisted = { address: "", activeRequests: 0, stats: {} };
  for (const loss of state.lost) {
    const { id, role, model } = loss;
    members.set(id, { ...unlisted, id, role, model: model || null, state: "lost", loss });
  }
  // A gateway leaves the registry as it begins to drain.
  if (state.draining) {
    const own = { id: state.gatewayId, role: "gateway", model: null, activeRequests: state.openRequests };
    members.set(own.id, { ...unlisted, ...own, state: "draining" });
  }
  const all = [...members.values()].sort((a, b) => a.id.localeCompare(b.id));
  const behind = all.filter(({ role }) => !FRONT_ROLES.includes(role));
  const named = [...state.models.map(({ name }) => name), ...behind.flatMap(({ model }) => model ?? [])];
  const names = [...new Set(named)].sort();
  const unnamed = services.filter(({ model, failure }) => model === "" && failure);
  const hasRest = unnamed.length > 0 || behind.some(({ model }) => model === null);
  return {
    fronts: all.filter(({ role }) => FRONT_ROLES.includes(role)),
    branches: [...names, ...(hasRest ? [null] : [])].map((name) => ({
      name,
      model: state.models.find((model) => model.name === name),
      members: behind.filter(({ model }) => model === name),
      services: name === null ? unnamed : services.filter(({ model }) => model === name),
    })),
  };
}

export function meshSummary({ fronts, branches }: MeshLayout): string {
  const gateways = fronts.filter(({ role, loss }) => role === "gateway" && !loss);
  const models = branches.filter(({ name }) => name !== null);
  const readyModels = models.filter(({ model }) => model?.state === "ready").length;
  const members = branches.flatMap((branch) => branch.members);
  const having = (state: Member["state"], among = members): number =>
    among.filter((member) => member.state === state).length;
  const [lost, setAside] = [having("lost", [...fronts, ...members]), having("set-aside")];
  const allModels = count(models.length, "model");
  return [
    count(gateways.length, "gateway"),
    readyModels === models.length ? allModels : `${number(readyModels)} of ${allModels} ready`,
    `${number(having("ready"))} of ${count(members.length, "instance")} ready`,
    lost > 0 && `${number(lost)} lost`,
    setAside > 0 && `${number(setAside)} set aside`,
  ]
    .filter(Boolean)
    .join(" · ");
}

import type { InstanceView, MeshView } from "../dashboard-state.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { instanceCard, instanceTile } from "./instance-card.js";

/** In the order in which a request meets them. */
const STAGES = new Map([
  ["processor", "Processors"],
  ["encoder", "Encoders"],
  ["prefill", "Prefill"],
  ["decode", "Decode"],
  ["worker", "Workers"],
]);
/** A stage with more instances than this shows them as squares. */
const MAX_CARDS = 12;

export function meshSummary({ instances, gateways }: MeshView): string {
  const models = new Set(instances.flatMap(({ model }) => model ?? []));
  const ready = instances.filter(({ state }) => state === "ready").length;
  const fronts = gateways.filter(({ role }) => role === "gateway").length;
  const readiness = `${number(ready)} of ${count(instances.length, "instance")} ready`;
  return [count(fronts, "gateway"), count(models.size, "model"), readiness].join(" · ");
}

/** The gateways, and a branch from them to each model's stages. */
export function topology({ instances, gateways }: MeshView, ownId: string): HTMLElement[] {
  const fronts = gateways.map((gateway) => instanceCard(gateway, gateway.id === ownId ? "this one" : gateway.role));
  const models = [...new Set(instances.map(({ model }) => model))].sort();
  const branches = models.map((name) =>
    branch(
      name,
      instances.filter(({ model }) => model === name),
    ),
  );
  const hint = h(
    "p",
    { class: "branch muted" },
    "No worker has joined yet. Start one with ",
    h("code", {}, "stator worker"),
    ".",
  );
  return [
    h("div", { class: "fronts" }, h("h3", {}, "Gateways"), h("ul", { class: "nodes" }, ...fronts)),
    h("div", { class: "branches" }, ...(branches.length > 0 ? branches : [hint])),
  ];
}

function branch(model: string | null, instances: readonly InstanceView[]): HTMLElement {
  const present = new Set(instances.map(({ role }) => role));
  const roles = [...new Set([...STAGES.keys(), ...present])].filter((role) => present.has(role));
  const stages = roles.map((name) =>
    stage(
      STAGES.get(name) ?? name,
      instances.filter(({ role }) => role === name),
    ),
  );
  return h("section", { class: "branch" }, h("h3", {}, model ?? "Other endpoints"), ...stages);
}

function stage(title: string, instances: readonly InstanceView[]): HTMLElement {
  return h(
    "div",
    { class: "stage" },
    h("h4", { class: "caption" }, title),
    instances.length > MAX_CARDS ? crowd(instances) : cards(instances),
  );
}

function cards(instances: readonly InstanceView[]): HTMLElement {
  return h("ul", { class: "nodes" }, ...instances.map((instance) => instanceCard(instance)));
}

/** Those in trouble keep their cards, and come first among the rest if they are too many. */
function crowd(instances: readonly InstanceView[]): HTMLElement {
  const loads = instances.map(({ activeRequests }) => activeRequests);
  const most = Math.max(...loads);
  const isWell = ({ state, ranks, dataParallelSize }: InstanceView): boolean =>
    state === "ready" && ranks?.filter((rank) => rank.state === "ready").length === dataParallelSize;
  const troubled = instances.filter((instance) => !isWell(instance));
  const shown = troubled.slice(0, MAX_CARDS / 2);
  const rest = [...troubled.slice(shown.length), ...instances.filter(isWell)];
  const active = count(
    loads.reduce((sum, load) => sum + load),
    "active request",
  );
  return h(
    "div",
    { class: "crowd" },
    h("div", { class: "tiles", "aria-hidden": "true" }, ...instances.map((instance) => instanceTile(instance, most))),
    cards(shown),
    h(
      "details",
      {},
      h("summary", {}, `${instances.length - troubled.length} of ${instances.length} ready, ${active}`),
      cards(rest),
    ),
  );
}

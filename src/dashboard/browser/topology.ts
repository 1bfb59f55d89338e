import type { ModelView, ServiceView } from "../dashboard-state.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { instanceCard, instanceTile } from "./instance-card.js";
import type { Branch, Member, MeshLayout } from "./mesh-layout.js";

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

/** What a state means, where its name does not say. */
const MEANINGS: Partial<Record<ModelView["state"], string>> = {
  loading: "Its first worker is starting.",
  unloaded: "A request loads it.",
  stopped: "Its service has no replicas.",
  down: "None of its workers takes requests.",
};

/** The gateways, and a branch from them to each model's stages. */
export function topology({ fronts, branches }: MeshLayout, ownId: string): HTMLElement[] {
  const gateways = fronts.map((front) => instanceCard(front, front.id === ownId ? "this one" : front.role));
  const hint = h(
    "p",
    { class: "branch muted" },
    "The mesh has no workers. Start one with ",
    h("code", {}, "stator worker"),
    ".",
  );
  return [
    h("div", { class: "fronts" }, h("h3", {}, "Gateways"), h("ul", { class: "nodes" }, ...gateways)),
    h("div", { class: "branches" }, ...(branches.length > 0 ? branches.map(branch) : [hint])),
  ];
}

function branch({ name, model, members, services }: Branch): HTMLElement {
  const present = new Set(members.map(({ role }) => role));
  const roles = [...new Set([...STAGES.keys(), ...present])].filter((role) => present.has(role));
  const stages = roles.map((role) =>
    stage(
      STAGES.get(role) ?? role,
      members.filter((member) => member.role === role),
    ),
  );
  const facts = model && [
    MEANINGS[model.state],
    model.queued > 0 && `${count(model.queued, "request")} in its queue.`,
    model.adapters.length > 0 && `Adapters: ${model.adapters.join(", ")}.`,
  ];
  const causes = new Set([model?.cause, ...services.map(({ failure }) => failure)]);
  for (const { failure } of members) causes.delete(failure);
  return h(
    "section",
    { class: "branch", "data-key": name ?? "" },
    h(
      "div",
      { class: "branch-head" },
      h("h3", {}, name ?? "Other endpoints"),
      model && h("span", { class: `state ${model.state}` }, model.state),
      h("span", { class: "caption" }, facts?.filter(Boolean).join(" ")),
    ),
    h(
      "div",
      { class: "notes" },
      ...services.map((service) => serviceLine(service, members)),
      ...[...causes].map((cause) => cause && h("p", { class: "problem" }, cause)),
    ),
    ...stages,
  );
}

/** A service that runs as it was declared needs no line. */
function serviceLine(service: ServiceView, members: readonly Member[]): HTMLElement | undefined {
  const { name, role, replicas, minReplicas, maxReplicas, reason, failure } = service;
  const hasRange = minReplicas < maxReplicas;
  const ready = members.filter((member) => member.role === role && member.state === "ready").length;
  if (!hasRange && !reason && !failure && ready >= replicas) return undefined;
  const range = hasRange ? ` (${minReplicas} to ${maxReplicas})` : "";
  const why = reason && `, because ${reason}`;
  return h(
    "p",
    { class: "service caption" },
    "The service ",
    h("b", {}, name),
    ` wants ${count(replicas, "replica")}${range}${why}.`,
  );
}

function stage(title: string, instances: readonly Member[]): HTMLElement {
  return h(
    "div",
    { class: "stage", "data-key": title },
    h("h4", { class: "caption" }, title),
    instances.length > MAX_CARDS ? crowd(instances) : cards(instances),
  );
}

function cards(instances: readonly Member[]): HTMLElement {
  return h("ul", { class: "nodes" }, ...instances.map((instance) => instanceCard(instance)));
}

/** Those in trouble keep their cards, and come first among the rest if they are too many. */
function crowd(instances: readonly Member[]): HTMLElement {
  const loads = instances.map(({ activeRequests }) => activeRequests);
  const most = Math.max(...loads);
  const isWell = ({ state, ranks, dataParallelSize }: Member): boolean =>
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

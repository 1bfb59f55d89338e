import { isDeepStrictEqual } from "node:util";
import { kebabCase } from "../cli/options/option-spec.js";
import { Mutex } from "../common/mutex.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { Controller } from "../planner/controller.js";
import type { ScaledService, Scaler } from "../planner/scaler.js";
import type { Child } from "../supervisor/supervisor.js";
import type { Logger } from "../telemetry/logger.js";
import { checkFit, checkModels } from "./check-fit.js";
import { type MeshDeclaration, plainService } from "./declaration.js";
import { Fleet } from "./fleet.js";
import { HostMemory } from "./host-memory.js";
import { type MeshPlan, type PlanInputs, planMesh } from "./plan.js";
import { firstCountOf, fixedService, scaledServicesOf } from "./ranges.js";
import { type Replica, signatureOf } from "./replica.js";

const NEVER = new AbortController().signal;
/** The options of the front that can change while it runs. */
const LIVE_OPTIONS = ["modelAlias"];

export interface RunningParts {
  inputs: PlanInputs;
  peers: PeerSet;
  logger: Logger;
  start(replica: Replica): Child;
  /** Does what else a plan needs, before any process changes. It may refuse the plan. */
  adopt(plan: MeshPlan): Promise<void>;
}

/** The services of `stator up`, as its file, its operator and its planner change them. */
export class RunningMesh implements Scaler {
  readonly controller: Controller;
  readonly fleet: Fleet;
  readonly #memory = new HostMemory();
  readonly #changing = new Mutex();
  /** By service, where it is not the declaration's. One without a range keeps this until the file changes its count. */
  #counts = new Map<string, number>();

  constructor(
    private declaration: MeshDeclaration,
    public plan: MeshPlan,
    private readonly parts: RunningParts,
  ) {
    const { peers, logger, start } = parts;
    this.controller = new Controller(peers, this, logger);
    this.fleet = new Fleet({ start, fits: (replicas) => !this.#memory.shortage(replicas) }, logger);
    this.fleet.changes.listen(() => this.controller.changes.notify());
  }

  start(): Promise<void> {
    return this.#changing.run(NEVER, () => this.#apply(this.declaration, this.plan, this.#counts, []));
  }

  /** Throws, and changes nothing, unless the declaration is good. */
  async reload(declaration: MeshDeclaration): Promise<void> {
    // The checks may wait for the hub, so models go on loading meanwhile, and the plan is made again after them.
    await this.#check(this.#afterEdit(declaration).plan);
    await this.#changing.run(NEVER, () => {
      const { plan, counts } = this.#afterEdit(declaration);
      const names = plan.all.map(({ service }) => service.name);
      return this.#apply(declaration, plan, counts, names);
    });
  }

  /** The plan for an edited declaration, and the counts that outlast the edit. */
  #afterEdit(declaration: MeshDeclaration): { plan: MeshPlan; counts: Map<string, number> } {
    const replicasIn = ({ services }: MeshDeclaration, name: string): number | undefined =>
      services.find((service) => service.name === name)?.replicas;
    const isKept = ([name]: [string, number]): boolean =>
      replicasIn(declaration, name) === replicasIn(this.declaration, name);
    const counts = new Map([...this.#counts].filter(isKept));
    const ranged = rangedIn(this.#replan(declaration, new Map()));
    // A count that the planner chose means nothing once its service has no range.
    for (const name of rangedIn(this.plan)) if (!ranged.includes(name)) counts.delete(name);
    const fixed = new Map([...counts].filter(([name]) => !ranged.includes(name)));
    return { plan: this.#replan(declaration, fixed), counts };
  }

  async #check(plan: MeshPlan): Promise<void> {
    const known = new Set(this.plan.children.map(signatureOf));
    const changed = plan.children.filter((replica) => !known.has(signatureOf(replica)));
    await checkModels({ children: changed }, (message) => this.parts.logger.warn({}, message));
    await checkFit(plan);
  }

  async count(service: string): Promise<number> {
    return this.fleet.count(service) + Number(this.plan.front?.service.name === service);
  }

  scale(service: string, count: number): Promise<void> {
    return this.#changing.run(NEVER, async () => {
      if (count === 0 && service === this.plan.front?.service.name)
        throw invalid("replicas", `must be at least 1 for ${service}, whose first runs in \`stator up\` itself`, count);
      const counts = new Map(this.#counts).set(service, count);
      const ranged = rangedIn(this.plan);
      // The cores and the GPUs are divided again among a fixed service's replicas.
      const fixed = new Map([...counts].filter(([name]) => !ranged.includes(name)));
      const plan = ranged.includes(service) ? this.plan : this.#replan(this.declaration, fixed);
      const own = plan.all.filter((replica) => replica.service.name === service);
      if (plan !== this.plan && (own.length !== count || own[0]?.service.range)) {
        const message = `min-replicas and max-replicas decide the count of the service ${service}: change them in its file`;
        throw new StatorError(Code.FailedPrecondition, message);
      }
      await this.#apply(this.declaration, plan, counts, [service]);
    });
  }

  async failureOf(service: string): Promise<string | undefined> {
    return this.fleet.failureOf(service);
  }

  isReplacing(service: string): boolean {
    return this.fleet.isReplacing(service);
  }

  async shortage(counts: ReadonlyMap<string, number>): Promise<string | undefined> {
    const replicas: Replica[] = [];
    for (const [name, count] of counts) {
      const own = this.plan.children.filter(({ service }) => service.name === name);
      if (own.length === 0 || count === 0) continue;
      // Those that a new plan would add divide the GPUs again.
      const all = Array.from({ length: count }, (_, index) => own[index] ?? { ...own[0]!, gpus: [] });
      // One model that cannot be sized must not keep another from growing.
      if (count <= this.fleet.count(name)) await this.#measureQuietly(all);
      else for (const replica of all) await this.#memory.measure(replica);
      replicas.push(...all);
    }
    return this.#memory.shortage(replicas);
  }

  /** A model that cannot be sized cannot start either, and its worker will say why. */
  async #measureQuietly(replicas: readonly Replica[]): Promise<void> {
    for (const replica of replicas) await this.#memory.measure(replica).catch(() => undefined);
  }

  #replan({ common, services }: MeshDeclaration, counts: ReadonlyMap<string, number>): MeshPlan {
    const { front } = this.plan;
    // A gateway that no file names stays, whatever becomes of the workers.
    const isImplied = front && !services.some(({ role }) => role === "gateway" || role === "router");
    const implied = isImplied && front.service.role === "gateway" ? [plainService("gateway", 1)] : [];
    const counted = [...implied, ...services].map((each) => ({
      ...each,
      replicas: counts.get(each.name) ?? each.replicas,
    }));
    const plan = planMesh({ common, services: counted }, this.parts.inputs);
    checkSameFront(this.plan, plan);
    return plan;
  }

  async #apply(
    declaration: MeshDeclaration,
    plan: MeshPlan,
    counts: Map<string, number>,
    renewed: readonly string[],
  ): Promise<void> {
    const countOf = ({ service }: Replica): number =>
      service.range
        ? Math.max(counts.get(service.name) ?? firstCountOf(service), service.range.least)
        : service.replicas;
    const wanted = plan.children.filter((replica) => replica.index < countOf(replica));
    if (plan !== this.plan) await this.#measureQuietly([...this.fleet.replicas, ...wanted]);
    await this.parts.adopt(plan);
    const isNew = plan !== this.plan || renewed.length === 0;
    [this.declaration, this.plan, this.#counts] = [declaration, plan, counts];
    this.#memory.limitTo(plan.all);
    this.fleet.want(wanted, renewed);
    if (isNew) await this.controller.declare(this.#services);
  }

  /** With those that have no replicas, which an operator may give some. */
  get #services(): ScaledService[] {
    const planned = scaledServicesOf(this.plan.all);
    const others = this.declaration.services.filter(({ name }) => !planned.some((service) => service.name === name));
    return [...planned, ...others.map((service) => fixedService({ ...service, replicas: 0 }))];
  }
}

/** The names of the services that have a range. */
function rangedIn({ all }: MeshPlan): string[] {
  return all.flatMap(({ service }) => (service.range ? service.name : []));
}

/** The front is `up`'s own process, and without one that process has the first service's way into the mesh. */
function checkSameFront(old: MeshPlan, next: MeshPlan): void {
  const refuse = (what: string): never => {
    throw new StatorError(Code.FailedPrecondition, `${what} cannot change until \`stator up\` is started again`);
  };
  if (old.front?.service.role !== next.front?.service.role) refuse("the first gateway or router");
  const [before, after] = [old.all[0]!.values, next.all[0]?.values ?? refuse("that the mesh has a service")];
  const names = old.front ? Object.keys({ ...before, ...after }) : ["consul", "join", "namespace"];
  const changed = names.filter((name) => !LIVE_OPTIONS.includes(name) && !isDeepStrictEqual(before[name], after[name]));
  if (changed.length > 0) refuse(`${changed.map(kebabCase).join(", ")} of the ${old.front?.service.role ?? "mesh"}`);
}

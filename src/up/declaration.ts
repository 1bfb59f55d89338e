import { impliedByModel } from "../cli/options/engine-options.js";
import { kebabCase, type Settings, type Values } from "../cli/options/option-spec.js";
import type { UP_OPTIONS } from "../cli/options/options.js";
import { splitList } from "../common/comma-list.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { RoleName } from "./roles.js";

/** A mesh as a user asks for it, by flags or in a file. */
export interface MeshDeclaration {
  common: Settings;
  services: ServiceDeclaration[];
}

export interface ServiceDeclaration {
  name: string;
  role: RoleName;
  replicas: number;
  /** Set by the plan, for a service whose count may go down from `replicas` to `least`. It starts with `first`. */
  range?: { least: number; first: number };
  settings: Settings;
  /** How many devices each replica gets, or the ids that the replicas divide. */
  gpu?: number | string[] | undefined;
  /** FILE:LINE, if it comes from a file. */
  source?: string;
}

/** The mesh of `stator up` without a file. Unless `given` has a number of workers, there is one for each engine's URL. */
export function declareFromFlags(values: Values<typeof UP_OPTIONS>, given: Settings = {}): MeshDeclaration {
  const { prefillWorkers } = values;
  const urls = given.workers === undefined && given.engineUrl ? splitList(String(given.engineUrl)) : undefined;
  // Two workers would take turns on the GPU, each with half the batch, and two servers would each load the weights.
  const isAlone = given.device === "cuda" || given.launch || impliedByModel(given).launch;
  const byDevice = given.workers === undefined && isAlone ? 1 : values.workers;
  const workers = urls ? Math.max(urls.length - prefillWorkers, 1) : byDevice;
  const services = [
    plainService("gateway", 1),
    plainService(prefillWorkers > 0 ? "decode" : "worker", workers),
    plainService("prefill", prefillWorkers),
  ];
  return { common: {}, services };
}

const ROLES_SIZED_BY: Record<string, RoleName[]> = { workers: ["worker", "decode"], prefillWorkers: ["prefill"] };

/** Lets --workers and --prefill-workers replace a file's replicas, where it is plain whose they mean. */
export function resized(declaration: MeshDeclaration, given: Settings): MeshDeclaration {
  let { services } = declaration;
  for (const [name, roles] of Object.entries(ROLES_SIZED_BY)) {
    const replicas = given[name];
    if (typeof replicas !== "number") continue;
    const meant = services.filter(({ role }) => roles.includes(role));
    if (meant.length !== 1 && replicas > 0) {
      const rule = `sets the replicas of the file's one ${roles.join(" or ")} service, but it has ${meant.length}`;
      throw new StatorError(Code.InvalidArgument, `--${kebabCase(name)} ${rule}`);
    }
    services = services.map((service) => (meant.includes(service) ? { ...service, replicas } : service));
  }
  if (services.every(({ replicas }) => replicas === 0)) {
    throw new StatorError(Code.InvalidArgument, "--prefill-workers 0 leaves the file nothing to run");
  }
  return { ...declaration, services };
}

export function plainService(role: RoleName, replicas: number): ServiceDeclaration {
  return { name: role, role, replicas, settings: {} };
}

/** Runs `step`, and says in its error which service of the file is at fault. */
export function about<Result>(service: ServiceDeclaration, step: () => Result): Result {
  try {
    return step();
  } catch (error) {
    throw inService(service, error);
  }
}

export function inService({ name, source }: ServiceDeclaration, error: unknown): unknown {
  if (!source || !(error instanceof StatorError)) return error;
  return new StatorError(error.code, `${source}: in the service ${name}, ${error.message}`, { cause: error });
}

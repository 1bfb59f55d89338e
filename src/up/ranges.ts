import { resolveOptions, type Settings } from "../cli/options/option-spec.js";
import { SCALING_OPTIONS } from "../cli/options/scaling-options.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import { parseAdapters } from "../model/lora/adapter-list.js";
import type { ScaledService } from "../planner/scaler.js";
import { DETECT } from "../worker/engines/detect-model.js";
import { servedNameOf } from "../worker/engines/launch.js";
import { ENGINES } from "../worker/engines/table.js";
import { about, type ServiceDeclaration } from "./declaration.js";
import type { Replica } from "./replica.js";

/** Gives a service that has a range as many replicas as it may come to have, so that each has its ports and GPUs. */
export function withRange(service: ServiceDeclaration, settings: Settings): ServiceDeclaration {
  const { minReplicas, maxReplicas, targetFirstToken, targetInterToken } = resolveOptions(
    SCALING_OPTIONS,
    settings,
    {},
  );
  const most = maxReplicas ?? Math.max(service.replicas, minReplicas ?? 0);
  const least = minReplicas ?? Math.min(service.replicas, most);
  if (least > most) throw invalid("min-replicas", `must be at most max-replicas, which is ${most}`, least);
  if ((targetFirstToken ?? targetInterToken) !== undefined && maxReplicas === undefined)
    throw invalid("max-replicas", "is required with a target", undefined);
  if (least === most) return { ...service, replicas: most };
  const first = least === 0 ? 0 : Math.min(Math.max(service.replicas, least), most);
  return { ...service, replicas: most, range: { least, first } };
}

/** How many of a service's replicas start with the mesh. */
export function firstCountOf({ range, replicas }: ServiceDeclaration): number {
  return range?.first ?? replicas;
}

/** Empty for a role that answers no request, and for a model that its engine names. */
export function servedModelOf({ values: { servedModelName, model, engine, launch } }: Replica): string {
  if (!engine) return "";
  if (servedModelName) return servedModelName;
  if (ENGINES[engine].takesText) return model === DETECT ? "" : model!;
  return ENGINES[engine].isOutside && !launch ? "" : servedNameOf(model!);
}

/** The services of a plan, as a planner sees them. */
export function scaledServicesOf(replicas: readonly Replica[]): ScaledService[] {
  return replicas
    .filter(({ index }) => index === 0)
    .map((replica) => {
      const { service, values } = replica;
      const model = servedModelOf(replica);
      const { idleTimeout, targetFirstToken, targetInterToken } = resolveOptions(SCALING_OPTIONS, values, {});
      return {
        ...fixedService(service),
        model,
        adapters: parseAdapters(values.lora).map(({ name }) => name),
        minReplicas: service.range?.least ?? service.replicas,
        idleTimeoutMs: 1000 * idleTimeout,
        firstTokenMs: targetFirstToken && 1000 * targetFirstToken,
        interTokenMs: targetInterToken && 1000 * targetInterToken,
      };
    });
}

export function fixedService({ name, role, replicas }: ServiceDeclaration): ScaledService {
  const counts = { minReplicas: replicas, maxReplicas: replicas };
  return { name, model: "", role: Role[role.toUpperCase() as keyof typeof Role], ...counts, idleTimeoutMs: 0 };
}

/** Refuses a service with a range whose workers a planner could not tell from others. */
export function checkRanges(replicas: readonly Replica[]): void {
  const firsts = replicas.filter(({ index }) => index === 0);
  for (const replica of firsts) if (replica.service.range) about(replica.service, () => checkRanged(replica, firsts));
}

function checkRanged(replica: Replica, firsts: readonly Replica[]): void {
  const model = servedModelOf(replica);
  if (!model) throw invalid("served-model-name", "is required with a range, for a server that you run", undefined);
  if (replica.values.overflow) throw invalid("overflow", "must be off in a service with a range of replicas", true);
  const isTwin = (other: Replica): boolean =>
    other !== replica && other.service.role === replica.service.role && servedModelOf(other) === model;
  const twin = firsts.find((other) => isTwin(other) && !other.values.overflow);
  if (!twin) return;
  const rule = `a range of replicas needs the only ${twin.service.role} service of ${quote(model)}`;
  throw new StatorError(Code.InvalidArgument, `${rule}, but ${twin.service.name} is another`);
}

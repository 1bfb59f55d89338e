import { DATA_PARALLEL_OPTIONS, rankLayoutOf } from "../cli/options/data-parallel.js";
import { impliedByModel } from "../cli/options/engine-options.js";
import { resolveOptions, type Settings } from "../cli/options/option-spec.js";
import { hostOf } from "../common/address.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { checkNamespace, parseEndpoint } from "../discovery/endpoint.js";
import { PROCESSOR_ROUTING_OPTIONS } from "../roles/processor.js";
import { about, type MeshDeclaration, plainService, type ServiceDeclaration } from "./declaration.js";
import { dealEngineAddresses } from "./engine-addresses.js";
import { spreadOverGpus } from "./launch-gpus.js";
import { assignPorts, keepOwnMeshOnLoopback, withoutPorts } from "./ports.js";
import { foreignSettings, mergeSettings } from "./precedence.js";
import { checkRanges, withRange } from "./ranges.js";
import { type Replica, registers } from "./replica.js";
import { assignGpus, shareCores, shareGpus } from "./resources.js";
import { isMediaStage, ROLES } from "./roles.js";

export interface MeshPlan {
  /** The gateway or router that runs in `up`'s own process. There is none when the mesh is elsewhere. */
  front: Replica | undefined;
  children: Replica[];
  /** The front, if there is one, and then the children. */
  all: Replica[];
}

export interface PlanInputs {
  /** What flags and STATOR_ variables say. */
  given: Settings;
  environment: NodeJS.ProcessEnv;
  cores: number;
}

/** Decides every process and all of its options. It starts nothing. */
export function planMesh({ common, services }: MeshDeclaration, { given, environment, cores }: PlanInputs): MeshPlan {
  const replicasOf = (service: ServiceDeclaration, isFront: boolean): Replica[] =>
    about(service, () => {
      const inherit = (settings: Settings): Settings =>
        isMediaStage(service.role) ? { ...settings, endpoint: undefined } : settings;
      const outer = [isFront ? given : withoutPorts(inherit(given)), foreignSettings(environment)];
      // A processor routes its model's chats in the gateway's place, so it follows the gateway's way of routing.
      const routing = service.role === "processor" ? routingSettings(declaredFront?.settings ?? {}) : {};
      // Only the front may take the default public port.
      return replicate(service, [...outer, service.settings, routing, inherit(common), isFront ? {} : { port: 0 }]);
    });

  const wanted = services.filter(({ replicas }) => replicas > 0);
  const declaredFront = wanted.find(({ role }) => role === "gateway") ?? wanted.find(({ role }) => role === "router");
  const others = wanted.filter((service) => service !== declaredFront).flatMap((each) => replicasOf(each, false));
  const isElsewhere = others.some(({ values }) => values.join ?? values.consul) || !others.some(registers);
  const frontService = declaredFront ?? (isElsewhere ? undefined : plainService("gateway", 1));
  const [front, ...twins] = frontService ? replicasOf(frontService, true) : [];

  const children = [...twins, ...others];
  const all = front ? [front, ...children] : children;
  agreeOnDiscovery(all);
  keepOwnMeshOnLoopback(all);
  assignPorts(all);
  dealEngineAddresses(all);
  shareCores(all, cores);
  assignGpus(all, environment.CUDA_VISIBLE_DEVICES);
  spreadOverGpus(all, environment.CUDA_VISIBLE_DEVICES);
  shareGpus(all, environment.CUDA_VISIBLE_DEVICES);
  checkRanges(all);
  return { front, children, all };
}

export function hasRanges({ children }: MeshPlan): boolean {
  return children.some(({ service }) => service.range);
}

function routingSettings(settings: Settings): Settings {
  return Object.fromEntries(Object.entries(settings).filter(([name]) => name in PROCESSOR_ROUTING_OPTIONS));
}

/** The first of `sources` to give an option decides it. */
export function replicate(declared: ServiceDeclaration, sources: readonly Settings[]): Replica[] {
  const { options } = ROLES[declared.role];
  const settings = mergeSettings(options, [{ role: declared.role }, ...sources]);
  const service = withRange(declared, settings);
  const values = resolveOptions(options, settings, {}) as Replica["values"];
  if (values.engine) Object.assign(values, impliedByModel(values));
  if (values.advertise && hostOf(values.advertise) !== values.advertise) {
    throw invalid("--advertise", "must be a host without a port, as each process has its own", values.advertise);
  }
  if (values.endpoint) values.namespace = parseEndpoint(values.endpoint).namespace;
  if (values.namespace) checkNamespace(values.namespace, "--namespace");
  const ranks = rankLayoutOf(resolveOptions(DATA_PARALLEL_OPTIONS, settings, {}));
  if (ranks?.handshake && service.replicas > 1) {
    throw invalid("the number of replicas", "must be 1 with a --data-parallel-address", service.replicas);
  }
  return Array.from({ length: service.replicas }, (_, index) => ({
    service,
    index,
    values: { ...values },
    ranks,
    variables: {},
  }));
}

/** The processes are one mesh, so what one of them says of its registry or namespace holds for all. */
function agreeOnDiscovery(all: readonly Replica[]): void {
  const [consul, join] = [soleValue(all, "consul"), soleValue(all, "join")];
  if (consul && join) throw new StatorError(Code.InvalidArgument, "give either consul or join, not both");
  // An endpoint names its namespace outright, and wins over the option as it does on a worker.
  const withEndpoints = all.filter(({ values }) => values.endpoint);
  const namespace = soleValue(withEndpoints, "namespace") ?? soleValue(all, "namespace");
  for (const { values } of all) Object.assign(values, { consul, join, namespace });
}

function soleValue(replicas: readonly Replica[], name: "consul" | "join" | "namespace"): string | undefined {
  const [first, ...rest] = replicas.filter(({ values }) => values[name] !== undefined);
  const value = first?.values[name];
  const other = rest.find(({ values }) => values[name] !== value);
  if (!other) return value;
  return about(other.service, () => {
    throw invalid(name, `must be ${quote(value)} as in the service ${first!.service.name}`, other.values[name]);
  });
}

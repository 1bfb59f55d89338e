import { gpusOfRanks } from "../cli/options/data-parallel.js";
import { splitList } from "../common/comma-list.js";
import { invalid } from "../common/stator-error.js";
import { storedPrecision, type WorkerPrecision } from "../engine/onnx/convert/weighted-graph.js";
import { defaultPrecision } from "../engine/onnx/devices.js";
import { ENGINES } from "../worker/engines/table.js";
import { about } from "./declaration.js";
import { launchesOnGpu } from "./launch-gpus.js";
import type { Replica } from "./replica.js";
import { computes } from "./roles.js";

const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0);
export const enginesOf = ({ ranks }: Replica): number => ranks?.localRanks.length ?? 1;

/** Engines that name no threads divide the cores that the others leave. Each data-parallel rank is an engine. */
export function shareCores(replicas: readonly Replica[], cores: number): void {
  const computing = replicas.filter(
    ({ service, values }) => computes(service.role) && !(values.engine && ENGINES[values.engine].isOutside),
  );
  // A launched server that is alone picks its own threads.
  const launched = replicas.filter((replica) => replica.values.launch && !launchesOnGpu(replica));
  if (launched.length + computing.length > 1) computing.push(...launched);
  const claimed = sum(computing.map((replica) => (replica.values.threads ?? 0) * enginesOf(replica)));
  const sharing = computing.filter(({ values }) => values.threads === undefined);
  // Models that load on demand are seldom all busy, so together they get the share of the largest.
  const isOnDemand = ({ service }: Replica): boolean => service.range?.least === 0;
  const onDemand = sharing.filter(isOnDemand).map((replica) => replica.service.replicas * enginesOf(replica));
  const sharers = sum(sharing.filter((replica) => !isOnDemand(replica)).map(enginesOf)) + Math.max(0, ...onDemand);
  const share = Math.max(1, Math.floor((cores - claimed) / Math.max(1, sharers)));
  const engines = sum(computing.map(enginesOf));
  // Only an engine that generates says when it is busy. One of the same model does, and so can lend its cores.
  for (const { values } of sharing.filter(generates)) {
    const lenders = sum(
      sharing.filter((other) => generates(other) && other.values.model === values.model).map(enginesOf),
    );
    const most = cores - claimed - share * (sharers - lenders);
    if (most > share) values.maxThreads ??= most;
  }
  for (const replica of computing) {
    const { values } = replica;
    values.threads ??= share;
    // A data-parallel worker multiplies this by its own ranks.
    const neighbours = Math.ceil(engines / Math.max(1, enginesOf(replica)));
    if (values.workersOnHost === 1) values.workersOnHost = Math.max(1, neighbours);
  }
}

/** Sets CUDA_VISIBLE_DEVICES. A count is served from `visible`, or from 0 on, less the ids that any service lists. */
export function assignGpus(replicas: readonly Replica[], visible: string | undefined): void {
  const listed = new Set(replicas.flatMap(({ service: { gpu } }) => (Array.isArray(gpu) ? gpu : [])));
  const counted = sum(replicas.map(({ service: { gpu } }) => (typeof gpu === "number" ? gpu : 0)));
  const known =
    visible === undefined ? Array.from({ length: counted + listed.size }, (_, id) => String(id)) : splitList(visible);
  const free = known.filter((id) => !listed.has(id));
  for (const { service, index, variables } of replicas) {
    const { gpu } = service;
    if (gpu === undefined) continue;
    const ids = about(service, () => (Array.isArray(gpu) ? partOf(gpu, index, service.replicas) : take(free, gpu)));
    variables.CUDA_VISIBLE_DEVICES = ids.join(",");
  }
}

/** Tells each CUDA worker how many share its GPU's memory. */
export function shareGpus(replicas: readonly Replica[], visible: string | undefined): void {
  const gpusOf = (replica: Replica): string[] =>
    gpusOfRanks(enginesOf(replica), replica.variables.CUDA_VISIBLE_DEVICES ?? visible);
  const onCuda = replicas.filter(
    (replica) => (generates(replica) && replica.values.device === "cuda") || launchesOnGpu(replica),
  );
  const used = onCuda.flatMap(gpusOf);
  for (const replica of onCuda) {
    const own = gpusOf(replica);
    replica.gpus = own;
    const mostOnOne = (gpus: string[]): number =>
      Math.max(1, ...own.map((id) => gpus.filter((gpu) => gpu === id).length));
    // A data-parallel worker multiplies this by its own ranks on a GPU.
    replica.values.workersOnGpu ??= Math.ceil(mostOnOne(used) / mostOnOne(own));
  }
}

/** Whether it is a built-in engine that generates, as far as its options tell. */
function generates({ values: { engine, task } }: Replica): boolean {
  return engine === "onnx" && task !== "embed" && task !== "rerank";
}

function take(free: string[], count: number): string[] {
  if (count > free.length) throw invalid("gpu", `must fit the ${free.length} left in CUDA_VISIBLE_DEVICES`, count);
  return free.splice(0, count);
}

/** Replicas that outnumber the devices share them in turn. */
function partOf(ids: readonly string[], index: number, replicas: number): string[] {
  if (ids.length <= replicas) return [ids[index % ids.length]!];
  const each = ids.length / replicas;
  if (!Number.isInteger(each)) throw invalid("gpu", `must divide evenly among ${replicas} replicas`, ids);
  return ids.slice(index * each, (index + 1) * each);
}

/** Where a process will not get what its service asks for. */
export function resourceWarnings(replicas: readonly Replica[]): string[] {
  const firsts = replicas.filter(({ index }) => index === 0);
  const unusedGpus = firsts
    .filter(
      ({ variables, values }) => variables.CUDA_VISIBLE_DEVICES && !values.launch && (values.device ?? "cpu") === "cpu",
    )
    .map(({ service }) => `the service ${service.name} asks for a GPU but will run on the CPU: give it a device`);
  const precisionOf = ({ values }: Replica): WorkerPrecision => values.precision ?? defaultPrecision(values.device);
  const inRole = (role: string): Replica[] => firsts.filter((each) => generates(each) && each.service.role === role);
  const unfed = inRole("decode").flatMap((decode) => {
    const sources = inRole("prefill").filter(({ values }) => values.model === decode.values.model);
    const agrees = (prefill: Replica): boolean =>
      storedPrecision(precisionOf(prefill)) === storedPrecision(precisionOf(decode));
    if (sources.length === 0 || sources.some(agrees)) return [];
    const [from, to] = [sources[0]!, decode].map((replica) => `${replica.service.name} in ${precisionOf(replica)}`);
    return [`the service ${from} cannot prefill for ${to}: give them one precision`];
  });
  const unsized = firsts
    .filter(
      (each) => generates(each) && each.values.maxMemory && !(each.values.kvCacheMemory ?? each.values.kvCacheTokens),
    )
    .filter(({ values }) => values.device === "cpu")
    .map(
      ({ service }) => `max-memory does not count the KV cache of the service ${service.name}: give it kv-cache-memory`,
    );
  return [...unusedGpus, ...unfed, ...unsized];
}

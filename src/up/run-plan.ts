import { statSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { environmentWithout, resolveOptions } from "../cli/options/option-spec.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Gateway } from "../gateway/gateway.js";
import type { Mesh } from "../mesh/mesh.js";
import type { Service } from "../mesh/service.js";
import { plannerBinding, runController, servePlanner } from "../planner/planner-server.js";
import { GATEWAY_COMMAND_OPTIONS, openGateway } from "../roles/gateway.js";
import type { PublicPort, RoutingRole } from "../roles/public-port.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../roles/router.js";
import { listenOptions, namespaceOf, superviseServer } from "../roles/server-setup.js";
import { parseAliases } from "../router/model-aliases.js";
import type { ServiceBinding } from "../rpc/service-binding.js";
import { onStopSignal } from "../supervisor/stop-signals.js";
import { type Child, Supervisor } from "../supervisor/supervisor.js";
import { logging } from "../telemetry/logger.js";
import type { MeshDeclaration } from "./declaration.js";
import { followFile } from "./follow-file.js";
import { hasRanges, type MeshPlan, type PlanInputs } from "./plan.js";
import { firstCountOf, servedModelOf } from "./ranges.js";
import { servedModels, untilDiscovered } from "./readiness.js";
import { readyBanner } from "./ready-banner.js";
import { commandOf, type Replica, registers } from "./replica.js";
import { resourceWarnings } from "./resources.js";
import { ALL_OPTIONS } from "./roles.js";
import { RunningMesh } from "./running-mesh.js";

type Front = RoutingRole & PublicPort & { gateway?: Gateway };

export interface MeshSource {
  declaration: MeshDeclaration;
  inputs: PlanInputs;
  file?: { path: string; read(): Promise<MeshDeclaration> } | undefined;
}

/** Runs the front in this process and the rest as its children, until they are drained. */
export async function runPlan(mesh: Mesh, first: MeshPlan, source: MeshSource): Promise<void> {
  const { logger } = mesh;
  const namespace = namespaceOf(first.all[0]!.values);
  const peers = mesh.peers(namespace);
  const supervisor = new Supervisor(environmentWithout(ALL_OPTIONS), logger);
  const stopping = new AbortController();
  let front: Front | undefined;
  /** Without a front, it has a port of its own, and only once a service needs it. */
  let planner: Service | undefined;

  const start = (replica: Replica): Child => {
    const { values } = replica;
    const join = values.consul ? undefined : (values.join ?? front?.service.address);
    const child = supervisor.run(...commandOf({ ...replica, values: { ...values, join } }));
    const isOwn = (pid: number): boolean => pid === child.pid;
    const discovered = async (): Promise<void> => {
      if (registers(replica)) await untilDiscovered(peers, isOwn, [replica]);
    };
    return Object.assign(child, { started: child.started.then(discovered) });
  };
  const adopt = async (plan: MeshPlan): Promise<void> => {
    if (front) front.catalog.aliases = parseAliases(plan.front!.values.modelAlias as string | undefined);
    if (front || planner || !hasRanges(plan)) return;
    const listen = { ...listenOptions(plan.all[0]!.values, 0), port: 0, metricsPort: undefined };
    planner = await servePlanner(mesh, running.controller, namespace, listen);
  };
  const running = new RunningMesh(source.declaration, first, { inputs: source.inputs, peers, logger, start, adopt });
  const stop = async (): Promise<void> => {
    stopping.abort();
    await planner?.drain(0);
    await supervisor.stop(Math.max(...running.plan.all.map(({ values }) => values.drainTimeout)) * 1000);
  };

  for (const warning of resourceWarnings(first.all)) logger.warn({}, warning);
  try {
    front = first.front && (await openOnFreeMeshPort(mesh, first.front, [plannerBinding(running.controller)]));
    if (front) {
      superviseServer(mesh, front);
      replaceHungWorkers(front, supervisor);
      void runController(running.controller, front.service);
      void front.service.draining.then(() => {
        stopping.abort();
        supervisor.stopRestarting();
      });
    } else {
      onStopSignal(() => void stop());
    }
    await running.start();
    const ready = running.fleet.started().then(async () => {
      if (stopping.signal.aborted) return;
      running.fleet.onFailure = (service, cause) => logger.error({ cause }, `the service ${service} cannot start`);
      follow(running, source, mesh, stopping.signal);
      await announce(mesh, supervisor, running.plan, front);
    });
    const ended = front?.closed ?? untilEmpty(running, () => planner);
    await Promise.race([ready, ended]);
    await ended;
  } catch (error) {
    logging.isInfoMuted = true;
    throw error;
  } finally {
    await stop();
  }
}

/** A planner may start workers again, so with one it takes a drain of that too. */
async function untilEmpty({ fleet }: RunningMesh, planner: () => Service | undefined): Promise<void> {
  await fleet.changes.until(() => fleet.replicas.length === 0);
  await planner()?.closed;
}

function follow(running: RunningMesh, { file, declaration }: MeshSource, { logger }: Mesh, signal: AbortSignal): void {
  // A pipe can be read only once.
  if (!file || !statSync(file.path, { throwIfNoEntry: false })?.isFile()) return;
  let applied = declaration;
  const reload = async (isForced: boolean): Promise<boolean> => {
    const next = await file.read();
    if (!isForced && isDeepStrictEqual(next, applied)) return false;
    await running.reload(next);
    applied = next;
    return true;
  };
  void followFile(file.path, reload, logger, signal);
}

function replaceHungWorkers({ gateway, peers }: Front, supervisor: Supervisor): void {
  if (!gateway) return;
  gateway.watchdog.onHopeless = (worker) => {
    const { pid } = worker.instance;
    // A worker on another host may have the process id of a child here.
    const isAmbiguous = [...peers].some((other) => other !== worker && other.present && other.instance.pid === pid);
    if (!isAmbiguous) supervisor.replace(pid, `${worker.id} has hung`);
  };
}

/** Takes any mesh port if the default one is in use, as it is on macOS or beside another `stator up`. */
async function openOnFreeMeshPort(
  mesh: Mesh,
  { service, values }: Replica,
  services: ServiceBinding[],
): Promise<Front> {
  const open = (meshPort: number | undefined): Promise<Front> =>
    service.role === "router"
      ? openRouter(mesh, resolveOptions(ROUTER_COMMAND_OPTIONS, { ...values, meshPort }, {}), services)
      : openGateway(mesh, resolveOptions(GATEWAY_COMMAND_OPTIONS, { ...values, meshPort }, {}), services);
  try {
    return await open(values.meshPort);
  } catch (error) {
    if (values.meshPort !== undefined || StatorError.from(error).code !== Code.AlreadyExists) throw error;
    return open(0);
  }
}

async function announce(mesh: Mesh, supervisor: Supervisor, { all, children }: MeshPlan, front?: Front): Promise<void> {
  const peers = mesh.peers(namespaceOf(all[0]!.values));
  const expected = children.filter((replica) => registers(replica) && replica.index < firstCountOf(replica.service));
  const found = await untilDiscovered(peers, (pid) => supervisor.hasChild(pid), expected, 0);
  if (found.length < expected.length) {
    mesh.logger.warn({}, `only ${found.length} of the ${expected.length} processes that started are ready in the mesh`);
    if (found.length === 0) return;
  }
  const onDemand = [...new Set(children.filter(({ service }) => service.range?.least === 0).map(servedModelOf))];
  await front?.catalog.changes.until(() => onDemand.every((name) => front.catalog.offered.includes(name)), {
    timeoutMs: 5000,
  });
  for (const { name, model } of front?.catalog.aliases ?? []) {
    if (front?.catalog.offered.includes(model)) continue;
    mesh.logger.warn({}, `the alias ${quote(name)} stands for ${quote(model)}, which no worker serves yet`);
  }
  await front?.gateway?.loadTokenizers();
  const port = front && { ...front, generates: front.gateway !== undefined };
  process.stdout.write(readyBanner(servedModels(found), port, onDemand));
}

import { environmentWithout, resolveOptions, toFlags, toSecretVariables } from "../cli/options/option-spec.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Gateway } from "../gateway/gateway.js";
import type { Mesh } from "../mesh/mesh.js";
import { GATEWAY_COMMAND_OPTIONS, openGateway } from "../roles/gateway.js";
import type { PublicPort, RoutingRole } from "../roles/public-port.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../roles/router.js";
import { namespaceOf, superviseServer } from "../roles/server-setup.js";
import { onStopSignal } from "../supervisor/stop-signals.js";
import { Supervisor } from "../supervisor/supervisor.js";
import type { MeshPlan } from "./plan.js";
import { servedModels, untilDiscovered } from "./readiness.js";
import { readyBanner } from "./ready-banner.js";
import { type Replica, registers } from "./replica.js";
import { resourceWarnings } from "./resources.js";
import { ALL_OPTIONS, ROLES } from "./roles.js";

type Front = RoutingRole & PublicPort & { gateway?: Gateway };

/** Runs the front in this process and the rest as its children, until they are drained. */
export async function runPlan(mesh: Mesh, plan: MeshPlan): Promise<void> {
  const { all } = plan;
  const drainTimeoutMs = Math.max(...all.map((replica) => replica.values.drainTimeout)) * 1000;
  const supervisor = new Supervisor(environmentWithout(ALL_OPTIONS), mesh.logger);
  for (const warning of resourceWarnings(all)) mesh.logger.warn({}, warning);
  try {
    const front = plan.front && (await openOnFreeMeshPort(mesh, plan.front));
    if (front) {
      superviseServer(mesh, front);
      replaceHungWorkers(front, supervisor);
      void front.service.draining.then(() => supervisor.stopRestarting());
    } else {
      onStopSignal(() => void supervisor.stop(drainTimeoutMs));
    }
    const ready = startChildren(supervisor, plan.children, front).then(() => announce(mesh, supervisor, plan, front));
    const ended = front?.closed ?? supervisor.ended();
    await Promise.race([ready, ended]);
    await ended;
  } finally {
    await supervisor.stop(drainTimeoutMs);
  }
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
async function openOnFreeMeshPort(mesh: Mesh, { service, values }: Replica): Promise<Front> {
  const open = (meshPort: number | undefined): Promise<Front> =>
    service.role === "router"
      ? openRouter(mesh, resolveOptions(ROUTER_COMMAND_OPTIONS, { ...values, meshPort }, {}))
      : openGateway(mesh, resolveOptions(GATEWAY_COMMAND_OPTIONS, { ...values, meshPort }, {}));
  try {
    return await open(values.meshPort);
  } catch (error) {
    if (values.meshPort !== undefined || StatorError.from(error).code !== Code.AlreadyExists) throw error;
    return open(0);
  }
}

function startChildren(supervisor: Supervisor, children: readonly Replica[], front?: Front): Promise<unknown> {
  const starts = children.map(({ service, values, variables }) => {
    const { command, options } = ROLES[service.role];
    const join = values.consul ? undefined : (values.join ?? front?.service.address);
    return supervisor.start([command, ...toFlags(options, { ...values, join })], {
      ...variables,
      ...toSecretVariables(options, values),
    });
  });
  return Promise.all(starts);
}

async function announce(mesh: Mesh, supervisor: Supervisor, { all, children }: MeshPlan, front?: Front): Promise<void> {
  const namespace = namespaceOf(all[0]!.values);
  const expected = children.filter(registers);
  const found = expected.length > 0 ? await untilDiscovered(mesh.peers(namespace), supervisor, expected) : [];
  if (found.length < expected.length) {
    mesh.logger.warn({}, `only ${found.length} of the ${expected.length} processes that started are ready in the mesh`);
    if (found.length === 0) return;
  }
  for (const { name, model } of front?.catalog.aliases ?? []) {
    if (front?.catalog.models.includes(model)) continue;
    mesh.logger.warn({}, `the alias ${quote(name)} stands for ${quote(model)}, which no worker serves yet`);
  }
  await front?.gateway?.loadTokenizers();
  process.stdout.write(readyBanner(servedModels(found), front && { ...front, generates: front.gateway !== undefined }));
}

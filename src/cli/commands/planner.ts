import { z } from "zod";
import { withAbortScope } from "../../common/abort.js";
import { splitList } from "../../common/comma-list.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import { consulAccess } from "../../discovery/consul/consul-access.js";
import { ConsulApi } from "../../discovery/consul/consul-api.js";
import { ConsulLock } from "../../discovery/consul/consul-lock.js";
import type { Mesh } from "../../mesh/mesh.js";
import { Controller } from "../../planner/controller.js";
import { Leadership } from "../../planner/leadership.js";
import { MetricScaler } from "../../planner/metric-scaler.js";
import { NomadJobApi } from "../../planner/nomad-api.js";
import { NomadScaler } from "../../planner/nomad-scaler.js";
import { openPlannerPort } from "../../planner/planner-server.js";
import type { ScaledService } from "../../planner/scaler.js";
import { listenOptions, namespaceOf, type ServerValues, withMesh } from "../../roles/server-setup.js";
import { onDrainRequest } from "../../supervisor/supervisor.js";
import { about, type MeshDeclaration } from "../../up/declaration.js";
import { parseMeshFile } from "../../up/mesh-file/parse-mesh-file.js";
import { readText } from "../../up/mesh-file/read-text.js";
import { replicate } from "../../up/plan.js";
import { foreignSettings, mergeSettings } from "../../up/precedence.js";
import { checkRanges, scaledServicesOf } from "../../up/ranges.js";
import { givenOptions, option, resolveOptions, type Settings, type Values } from "../options/option-spec.js";
import { SERVER_OPTIONS } from "../options/options.js";

const SETTLE_MS = 5000;
const text = z.string().min(1).optional();

export const PLANNER_COMMAND_OPTIONS = {
  file: option(text, "path", "a mesh file, whose services with a range of replicas are scaled", { short: "f" }),
  nomadJob: option(text, "job", "the Nomad job with a group for each service (default: only publish the counts)"),
  nomad: option(text, "url", "Nomad's address (default: NOMAD_ADDR)", { credentialsIn: "NOMAD_TOKEN" }),
  ...SERVER_OPTIONS,
};
type PlannerValues = Values<typeof PLANNER_COMMAND_OPTIONS>;

/** `flags` are as they were typed, since they win over the file's `common` and defaults do not. */
export async function runPlanner(own: PlannerValues, flags: Settings): Promise<void> {
  if (own.file === undefined) throw invalid("--file", "is required", undefined);
  const declaration = parseMeshFile(await readText(own.file), own.file);
  const services = rangedServicesOf(declaration, own.file);
  const sources = [givenOptions(SERVER_OPTIONS, flags, process.env), foreignSettings(process.env), declaration.common];
  const values = resolveOptions(SERVER_OPTIONS, mergeSettings(SERVER_OPTIONS, sources), {});
  const job = nomadJobOf(own);
  if (job && !values.consul) throw invalid("--consul", "is required with --nomad-job, to elect one planner", undefined);
  if (!values.consul && !values.join) throw invalid("--consul or --join", "is required", undefined);
  await withMesh("planner", values, (mesh) => serve(mesh, values, services, job)).finally(() => job?.close());
}

function rangedServicesOf({ common, services }: MeshDeclaration, file: string): ScaledService[] {
  const replicas = services
    .filter(({ replicas }) => replicas > 0)
    .flatMap((service) => about(service, () => replicate(service, [service.settings, common])));
  checkRanges(replicas);
  const ranged = scaledServicesOf(replicas.filter(({ service }) => service.range));
  if (ranged.length > 0) return ranged;
  throw new StatorError(Code.InvalidArgument, `${file}: no service has a max-replicas above its min-replicas`);
}

function nomadJobOf({ nomad, nomadJob }: PlannerValues): NomadJobApi | undefined {
  if (nomadJob === undefined) {
    if (nomad !== undefined) throw invalid("--nomad-job", "is required with --nomad", undefined);
    return undefined;
  }
  const address = nomad ?? process.env.NOMAD_ADDR;
  if (!address) throw invalid("--nomad", "or NOMAD_ADDR is required with --nomad-job", undefined);
  return new NomadJobApi(address, nomadJob);
}

async function serve(mesh: Mesh, values: ServerValues, services: ScaledService[], job?: NomadJobApi): Promise<void> {
  const { logger } = mesh;
  const namespace = namespaceOf(values);
  const peers = mesh.peers(namespace);
  const leadership = new Leadership(services, logger);
  const port = await openPlannerPort(mesh, leadership, namespace, listenOptions(values, 0));
  onDrainRequest((timeoutMs) => port.drain(timeoutMs));
  void port.announce();
  logger.info({ mesh: port.address }, `${port.id} is listening`);

  async function lead(held: AbortSignal): Promise<void> {
    // Until the registry has answered, every model would seem to have no worker.
    await peers.changes.until(() => peers.synced, { signal: held });
    await peers.settled(held.aborted ? 0 : SETTLE_MS);
    const scaler = job ? new NomadScaler(job, logger, held) : new MetricScaler(services, peers);
    await leadership.lead(new Controller(peers, scaler, logger), port, held);
  }

  await withAbortScope(undefined, async (running) => {
    void port.draining.then(() => running.abort());
    // A session belongs to one agent's node.
    const [agent] = splitList(values.consul);
    if (agent === undefined) return lead(running.signal);
    const consul = new ConsulApi(consulAccess(agent, {}));
    const lock = new ConsulLock(consul, `stator/${namespace}/planner`, port.id, logger);
    await lock.whileHeld(running.signal, lead).finally(() => consul.close());
  });
  await port.closed;
}

import { hostOf } from "../../common/address.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import { parseEndpoint } from "../../discovery/endpoint.js";
import type { Mesh } from "../../mesh/mesh.js";
import type { Peer } from "../../mesh/peer.js";
import { DATA_PARALLEL_OPTIONS } from "../data-parallel.js";
import { environmentWithout, toFlags, type Values } from "../option-spec.js";
import { UP_OPTIONS, WORKER_OPTIONS } from "../options.js";
import { readyBanner } from "../ready-banner.js";
import { connectAs, superviseServer } from "../server-setup.js";
import { Supervisor } from "../supervisor.js";
import { GATEWAY_COMMAND_OPTIONS, type OpenGateway, openGateway } from "./gateway.js";
import { endpointOf, WORKER_COMMAND_OPTIONS } from "./worker.js";

export const UP_COMMAND_OPTIONS = {
  ...UP_OPTIONS,
  ...WORKER_OPTIONS,
  ...DATA_PARALLEL_OPTIONS,
  ...GATEWAY_COMMAND_OPTIONS,
};
type UpValues = Values<typeof UP_COMMAND_OPTIONS>;

/** How long the banner waits for the gateway to see every worker that has started. */
const DISCOVERY_TIMEOUT_MS = 30_000;

/** A gateway in this process, and workers as its children. */
export async function runUp(given: UpValues): Promise<void> {
  const values = { ...given, namespace: parseEndpoint(endpointOf(given)).namespace };
  if (values.advertise && hostOf(values.advertise) !== values.advertise) {
    throw invalid("--advertise", "must be a host without a port, as each process has its own", values.advertise);
  }
  const mesh = connectAs("gateway", values);
  const supervisor = new Supervisor(environmentWithout(WORKER_COMMAND_OPTIONS), mesh.logger);
  try {
    const gateway = await openOnFreeMeshPort(mesh, values);
    superviseServer(mesh, gateway);
    void gateway.service.draining.then(() => supervisor.stopRestarting());
    await Promise.race([startWorkers(supervisor, gateway, values), gateway.closed]);
    await gateway.closed;
  } finally {
    await supervisor.stop(values.drainTimeout * 1000);
    await mesh.close();
  }
}

/** macOS holds the default mesh port, and so does another `stator up`. */
async function openOnFreeMeshPort(mesh: Mesh, values: UpValues): Promise<OpenGateway> {
  try {
    return await openGateway(mesh, values);
  } catch (error) {
    if (values.meshPort !== undefined || StatorError.from(error).code !== Code.AlreadyExists) throw error;
    return openGateway(mesh, { ...values, meshPort: 0 });
  }
}

async function startWorkers(supervisor: Supervisor, open: OpenGateway, values: UpValues): Promise<void> {
  const { gateway, catalog, peers, service, publicAddress } = open;
  const usesOwnRegistry = !values.join && !values.consul && !process.env.CONSUL_HTTP_ADDR;
  const { workers, prefillWorkers } = values;
  const roles = [
    ...Array(workers).fill(prefillWorkers > 0 ? "decode" : "worker"),
    ...Array(prefillWorkers).fill("prefill"),
  ];
  const shared = {
    ...values,
    join: usesOwnRegistry ? service.address : values.join,
    meshPort: 0,
    workersOnHost: roles.length,
  };
  await Promise.all(
    roles.map((role) => supervisor.start(["worker", ...toFlags(WORKER_COMMAND_OPTIONS, { ...shared, role })])),
  );

  const ownWorkers = (): Peer[] =>
    [...peers].filter(({ ready, instance }) => ready && instance.card && supervisor.hasChild(instance.pid));
  const isWhole = ({ id, instance }: Peer): boolean =>
    [...peers].filter((peer) => peer.ready && peer.headId === id).length >= (instance.dataParallel?.ranks.length ?? 0);
  await catalog.changes.until(() => ownWorkers().filter(isWhole).length >= roles.length, {
    timeoutMs: DISCOVERY_TIMEOUT_MS,
  });
  await gateway.loadTokenizers();
  const card = ownWorkers()[0]?.instance.card;
  if (card) process.stdout.write(readyBanner(card, ownWorkers().length, publicAddress));
}

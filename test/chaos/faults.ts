import { pause } from "../../src/common/abort.js";
import { runStator } from "../support/stator-process.js";
import type { Cluster, ConsulServer, Member } from "./cluster.js";
import { GREY_FAULTS } from "./grey-faults.js";
import { type Fault, movesFrom, type Outcome, type Stage, untilBusy } from "./stage.js";
import { until } from "./until.js";

const BUSY_BOOKINGS = 6;
const ROLLING_BATCH = 2;

/** Harms a member, and returns the way to undo that. */
type Harm = (member: Member, cluster: Cluster) => () => unknown;

const kill: Harm = (member) => {
  const exited = member.process.kill("SIGKILL");
  return () => exited.then(() => member.start());
};

const freeze: Harm = ({ process: { child } }) => {
  child.kill("SIGSTOP");
  return () => child.kill("SIGCONT");
};

const isolate: Harm = ({ host }) => host.cutOff();

/** Clients can still reach it, so it is left holding their requests. */
const cutFromWorkers: Harm = ({ host }, { workers }) => host.cutOff(workers.map((worker) => worker.host));

async function harmWorker({ cluster, load, random, lingerMs }: Stage, harm: Harm): Promise<Outcome> {
  const worker = random.pick(cluster.workers);
  const { id } = worker.process;
  await untilBusy(worker, load);
  const since = load.moves.length;
  const undo = harm(worker, cluster);
  await until(`an answer to move from ${worker.host.name}`, () => movesFrom(load, id, since) > 0);
  await pause(lingerMs);
  await undo();
  return { victim: worker.host.name, failovers: movesFrom(load, id, since) };
}

async function harmGateway({ cluster, load, random, lingerMs }: Stage, harm: Harm): Promise<Outcome> {
  const gateway = random.pick(cluster.gateways);
  const address = cluster.publicAddress(gateway);
  await untilGatewayBusy(cluster, gateway);
  const since = load.moves.length;
  const undo = harm(gateway, cluster);
  await until(`an answer to move from ${gateway.host.name}`, () => movesFrom(load, address, since) > 0);
  await pause(lingerMs);
  await undo();
  return { victim: gateway.host.name, failovers: movesFrom(load, address, since) };
}

/** A client does not learn which gateway has its request, so this asks the gateways. */
function untilGatewayBusy(cluster: Cluster, { process, host }: Member): Promise<void> {
  const busy = async (): Promise<boolean> =>
    (await cluster.views()).flat().some(({ id, stats }) => id === process.id && stats.bookings >= BUSY_BOOKINGS);
  return until(`requests on ${host.name}`, busy, 200);
}

/** The gateway's answers stall until it can reach a worker again, or until their clients take them elsewhere. */
async function strandGateway({ cluster, load, random, lingerMs }: Stage): Promise<Outcome> {
  const gateway = random.pick(cluster.gateways);
  await untilGatewayBusy(cluster, gateway);
  const since = load.moves.length;
  const heal = cutFromWorkers(gateway, cluster);
  const health = `http://${cluster.publicAddress(gateway)}/health`;
  await until(`${gateway.host.name} to miss its workers`, async () => !(await fetch(health)).ok, 200);
  await pause(lingerMs);
  heal();
  await until(`an answer on ${gateway.host.name} to go on`, () => load.moves.length > since);
  await load.flowing();
  return { victim: gateway.host.name, failovers: new Set(load.moves.slice(since).map(({ request }) => request)).size };
}

/** Losing Consul's leader interrupts no answer, so a worker dies with it, and must be replaced while it is away. */
async function loseLeader(stage: Stage, harm: (leader: ConsulServer) => () => unknown): Promise<Outcome> {
  const { cluster } = stage;
  const leader = await cluster.leaderAmong(cluster.consuls);
  const undo = harm(leader);
  const { victim, failovers } = await harmWorker(stage, kill);
  await cluster.leaderAmong(cluster.consuls.filter((server) => server !== leader));
  await cluster.whole();
  await undo();
  return { victim: `${leader.host.name} and ${victim}`, failovers };
}

function killConsul({ agent }: ConsulServer): () => unknown {
  const exited = agent.kill();
  return () => exited.then(() => agent.start());
}

/** Half get SIGTERM, and must finish their answers. The rest get `stator drain` with no time, and hand theirs over. */
async function restartAllWorkers({ cluster, load, random }: Stage): Promise<Outcome> {
  const outcome = { victim: "every worker", failovers: 0, drained: 0 };
  const restart = async (worker: Member, patient: boolean): Promise<void> => {
    const { process, host } = worker;
    await untilBusy(worker, load);
    const since = load.moves.length;
    if (patient) {
      outcome.drained += load.runningOn(process.id).length;
      process.child.kill("SIGTERM");
    } else {
      const { code, output } = await runStator(["drain", process.address, "--timeout=0"]);
      if (code !== 0) throw new Error(`stator drain failed on ${host.name}: ${output}`);
    }
    await until(`${host.name} to exit`, () => (process.child.exitCode ?? process.child.signalCode) !== null);
    if (process.child.exitCode !== 0) throw new Error(`${host.name} did not exit with 0 from its drain`);
    await worker.start();
    const moved = movesFrom(load, process.id, since);
    if (patient && moved > 0) throw new Error(`${moved} answers left ${host.name}, which had time to finish them`);
    outcome.failovers += moved;
  };
  for (const queue = random.shuffled(cluster.workers); queue.length > 0; await cluster.whole()) {
    await Promise.all(queue.splice(0, ROLLING_BATCH).map((worker, index) => restart(worker, index % 2 === 0)));
  }
  if (outcome.failovers === 0) throw new Error("no draining worker had an answer to hand over");
  return outcome;
}

export const FAULTS: readonly Fault[] = [
  { name: "worker killed", seconds: 3, inflict: (stage) => harmWorker(stage, kill) },
  { name: "worker frozen", seconds: 5, inflict: (stage) => harmWorker(stage, freeze) },
  { name: "worker cut off", seconds: 5, inflict: (stage) => harmWorker(stage, isolate) },
  { name: "gateway killed", seconds: 3, inflict: (stage) => harmGateway(stage, kill) },
  { name: "gateway frozen", seconds: 5, inflict: (stage) => harmGateway(stage, freeze) },
  { name: "gateway cut off", seconds: 5, inflict: (stage) => harmGateway(stage, isolate) },
  { name: "gateway cut from workers", seconds: 6, inflict: strandGateway },
  { name: "Consul leader killed", seconds: 7, inflict: (stage) => loseLeader(stage, killConsul) },
  { name: "Consul leader cut off", seconds: 10, inflict: (stage) => loseLeader(stage, ({ host }) => host.cutOff()) },
  { name: "rolling restart", seconds: 22, inflict: restartAllWorkers },
  ...GREY_FAULTS,
];

// The chaos run itself. run.ts starts it, in namespaces of its own.
import { messageOf } from "../../src/common/stator-error.js";
import { Cluster } from "./cluster.js";
import { FAULTS } from "./faults.js";
import { enterIsolation } from "./isolate.js";
import { Load } from "./load.js";
import { Network } from "./network.js";
import { Oracle } from "./oracle.js";
import { Random } from "./random.js";
import { printLogs, printSummary, type Tally } from "./report.js";
import { until } from "./until.js";
import { makeCase } from "./workload.js";

export interface Settings {
  requests: number;
  seed: number;
  /** How many times each fault is inflicted. */
  rounds: number;
  /** Each fault is undone as soon as the mesh has reacted. */
  short: boolean;
  modelFolder: string;
}

/** Past the heartbeat's TTL and a client's keepalive, so that some faults end before those and some after. */
const MAX_LINGER_MS = 8000;
/** The load goes on for this long after the last fault. */
const TAIL_SECONDS = 3;
/** Load that is held back, in case the last faults take longer than they should. */
const RESERVE_SECONDS = 12;

const settings = enterIsolation<Settings>();
const { requests, seed, rounds, short } = settings;
const random = new Random(`${seed} schedule`);
const schedule = random
  .shuffled(Array.from({ length: rounds }, () => FAULTS).flat())
  .map((fault) => ({ fault, lingerMs: short ? 0 : random.integer(0, MAX_LINGER_MS) }));

const oracle = new Oracle(settings.modelFolder);
const cluster = new Cluster(new Network());
const gateways = cluster.gateways.map((gateway) => cluster.publicAddress(gateway));
const load = new Load(gateways, requests, (index) => makeCase(oracle, seed, index));
const tallies = new Map<string, Tally>(FAULTS.map(({ name }) => [name, { times: 0, failovers: 0, drained: 0 }]));
const misses: string[] = [];
let endAt: number | undefined;

function secondsLeft(): number {
  if (endAt !== undefined) return (endAt - performance.now()) / 1000;
  return schedule.reduce((sum, { fault, lingerMs }) => sum + fault.seconds + lingerMs / 1000, RESERVE_SECONDS);
}

function note(text: string): void {
  console.log(`${new Date().toTimeString().slice(0, 8)} ${String(load.sent).padStart(6)} sent  ${text}`);
}

async function inflictAll(): Promise<void> {
  for (; schedule.length > 0; schedule.shift()) {
    const [{ fault, lingerMs }] = schedule;
    try {
      const tally = tallies.get(fault.name);
      const stage = { cluster, load, random, oracle, lingerMs, rounds, round: tally.times };
      const { victim, failovers, drained = 0 } = await fault.inflict(stage);
      await cluster.whole();
      await load.flowing();
      tally.times++;
      tally.failovers += failovers;
      tally.drained += drained;
      note(`${fault.name}: ${victim}, ${failovers} failovers`);
    } catch (error) {
      misses.push(`${fault.name}: ${messageOf(error)}`);
      return load.stop();
    }
  }
  if (load.sent === requests) misses.push("the load ended before the faults did");
  endAt = performance.now() + TAIL_SECONDS * 1000;
}

async function findLeftovers(): Promise<string[]> {
  let found: string[] = [];
  const none = async (): Promise<boolean> => {
    found = await cluster.leftovers();
    return found.length === 0;
  };
  // What was found says more than the timeout does.
  await until("the mesh to be idle", none, 200).catch(() => {});
  return found;
}

try {
  await cluster.start();
  note("the mesh is up");
  await Promise.all([load.run(secondsLeft), inflictAll()]);
  misses.push(...(await findLeftovers()));
} catch (error) {
  misses.push(messageOf(error));
}
const passed = misses.length === 0 && load.correct === requests;
if (!passed) printLogs(cluster);
printSummary({ settings, load, tallies, misses, passed });
process.stdout.write("", () => process.exit(passed ? 0 : 1));

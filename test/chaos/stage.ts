import type { Cluster, Member } from "./cluster.js";
import type { Load } from "./load.js";
import type { Oracle } from "./oracle.js";
import type { Random } from "./random.js";
import { until } from "./until.js";

/** About a second of work: a request with this much to go is still running when a fault lands. */
const TOKENS_LEFT = 24;

export interface Stage {
  cluster: Cluster;
  load: Load;
  random: Random;
  /** How many times each fault is inflicted, and which of them this is, from 0. */
  rounds: number;
  round: number;
  oracle: Oracle;
  /** How long a fault lasts once the mesh has reacted to it. */
  lingerMs: number;
}

export interface Outcome {
  victim: string;
  /** Answers that were under way at the victim and went on elsewhere. */
  failovers: number;
  /** Answers that were under way at a draining worker and ended there. */
  drained?: number;
}

export interface Fault {
  name: string;
  /** Roughly how long it takes without lingering, to pace the load by. */
  seconds: number;
  /** Does the harm and undoes it. Throws unless it met a request in flight. */
  inflict(stage: Stage): Promise<Outcome>;
}

export function movesFrom({ moves }: Load, source: string, since: number): number {
  return moves.slice(since).filter(({ from }) => from === source).length;
}

export function untilBusy({ process, host }: Member, load: Load): Promise<void> {
  return until(`a request on ${host.name}`, () => load.runningOn(process.id, TOKENS_LEFT).length > 0);
}

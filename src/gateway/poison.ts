import { hash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { LRUCache } from "lru-cache";
import { pause } from "../common/abort.js";
import { Mutex } from "../common/mutex.js";
import type { Siblings, Topic } from "../common/siblings.js";
import { Code, StatorError } from "../common/stator-error.js";
import { GenerateRequestSchema, SamplingSchema, type Start } from "../gen/stator/v1/generate_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { encodeGenerateRequest } from "../rpc/generate/codec.js";
import type { Monitor } from "./monitor.js";

const MEMORY_MINUTES = 60;
const MAX_REMEMBERED = 4096;
/** A worker that gave a request this many tokens before it was lost was getting on well with it. */
const FEW_TOKENS = 4;
/** For the other requests of a lost worker to hear of the loss too. */
const GATHER_MS = 50;
/** A worker whose engine has crashed fails its requests a moment before it stops being ready. */
const DOWN_WAIT_MS = 2000;
/** If more workers than this went between two losses, something larger than a request is the cause. */
const MAX_OTHER_DEPARTURES = 3;
/** The longest that a suspect keeps other suspects off its worker. */
const MAX_PROBATION_MS = 500;
/** The longest that a suspect waits for its turn, since one loss may leave hundreds. */
const MAX_TURN_WAIT_MS = 3000;

/** A worker that died, hung or failed under a request. */
export interface Loss {
  worker: Peer;
  /** How many tokens it had given the request. */
  tokens: number;
  /** `ModelCatalog.departures` at that moment. */
  departures: number;
}

/** A request, with its losses so far. */
export interface Suspect {
  readonly start: Start;
  readonly losses: Loss[];
}

/**
 * Finds the request that ends workers among the others that were lost with it, and refuses it from then on. Each lost
 * worker takes many innocent requests with it, so one is blamed only when it stands out at a second loss.
 */
export class PoisonFilter {
  readonly #blamed = new LRUCache<string, true>({ max: MAX_REMEMBERED, ttl: MEMORY_MINUTES * 60_000 });
  readonly #reviews = new WeakMap<Peer, { suspects: Suspect[]; culprit: Promise<Suspect | undefined> }>();
  readonly #probations = new WeakMap<Peer, Mutex>();
  /** A client that tries again may reach another process behind the same port. */
  readonly #blames: Topic<string, void> | undefined;

  constructor(
    private readonly catalog: ModelCatalog,
    private readonly monitor: Monitor,
    /** This gateway's instance id. */
    private readonly ownId: string,
    siblings?: Siblings,
  ) {
    this.#blames = siblings?.join("blame request", (digest: string) => void this.#blamed.set(digest, true));
  }

  /** Throws if the same request has been blamed. */
  check(start: Start): void {
    if (this.#blamed.size > 0 && this.#blamed.has(digestOf(start))) throw refusal();
  }

  /** Call it after each loss. Throws if the request is to blame. `isLast` is for one that has used up its failovers. */
  async review(suspect: Suspect, isLast: boolean): Promise<void> {
    const [before, last] = suspect.losses.slice(-2);
    if (!before || !last || last.departures - before.departures > MAX_OTHER_DEPARTURES + 1) return;
    // A resume can take many seconds, so one loss during it says little against an answer that was well under way.
    const endsBothEarly = hadHardlyBegun(before) && hadHardlyBegun(last);
    // A worker may have hung before the request came, with no other request to show it.
    if (!isLast && (!endsBothEarly || last.worker.setAside)) return;
    if ((await this.#culpritAt(last.worker, suspect)) !== suspect) return;
    const digest = digestOf(suspect.start);
    this.#blamed.set(digest, true);
    this.#blames?.tell(digest);
    const fields = { requestId: suspect.start.requestId, workers: suspect.losses.map(({ worker }) => worker.id) };
    this.monitor.logger.warn(fields, `a request has ended workers, and is refused for ${MEMORY_MINUTES} minutes`);
    throw refusal();
  }

  /**
   * Requests that had hardly begun when their worker was lost start on the next one at a time, so that a second loss
   * points at one of them. Resolves to the way to end this one's turn, which is due at its first output.
   */
  probation(suspect: Suspect, worker: Peer, signal: AbortSignal): Promise<() => void> | undefined {
    if (!isOnProbation(suspect)) return undefined;
    if (!this.#probations.has(worker)) this.#probations.set(worker, new Mutex());
    const passed = new AbortController();
    return new Promise((resolve, reject) => {
      const begin = (): void => resolve(() => passed.abort());
      const impatience = setTimeout(begin, MAX_TURN_WAIT_MS);
      const hold = (): Promise<void> => {
        begin();
        return pause(MAX_PROBATION_MS, passed.signal);
      };
      const turn = this.#probations.get(worker)!.run(signal, hold);
      turn.catch(reject).finally(() => clearTimeout(impatience));
    });
  }

  /**
   * The candidates that a request should keep off. Gateways divide the workers among them for their suspects, or one
   * gateway's innocent request could be lost twice beside another's culprit.
   */
  avoided(suspect: Suspect, candidates: () => readonly Peer[]): Peer[] {
    if (!isOnProbation(suspect)) return [];
    const others = this.catalog.gatewayIds.filter((id) => id !== this.ownId);
    const scoreOf = (id: string, worker: Peer): string => hash("sha256", `${id} ${worker.id}`);
    const all = candidates();
    const foreign = all.filter((worker) => others.some((id) => scoreOf(id, worker) > scoreOf(this.ownId, worker)));
    return foreign.length < all.length ? foreign : [];
  }

  /** The requests that lost one worker together share one review. */
  #culpritAt(worker: Peer, suspect: Suspect): Promise<Suspect | undefined> {
    let review = this.#reviews.get(worker);
    if (!review) {
      const suspects: Suspect[] = [];
      const decide = async (): Promise<Suspect | undefined> => {
        await pause(GATHER_MS);
        await this.catalog.changes.until(() => suspects.some(leftBothDown), { timeoutMs: DOWN_WAIT_MS });
        this.#reviews.delete(worker);
        return likeliestOf(suspects);
      };
      review = { suspects, culprit: decide() };
      this.#reviews.set(worker, review);
    }
    review.suspects.push(suspect);
    return review.culprit;
  }
}

/** Undefined unless exactly one stands out. */
function likeliestOf(suspects: readonly Suspect[]): Suspect | undefined {
  let left = suspects.filter(leftBothDown);
  const clues = [
    ({ losses }: Suspect): boolean => hadHardlyBegun(losses.at(-2)),
    ({ losses }: Suspect): boolean => losses.at(-1)!.tokens === 0,
  ];
  for (const clue of clues) if (left.some(clue)) left = left.filter(clue);
  return left.length === 1 ? left[0] : undefined;
}

/** A worker that is still up has only failed the request, or its connection has. */
function leftBothDown({ losses }: Suspect): boolean {
  return losses.slice(-2).every(({ worker }) => !worker.ready && worker.setAside?.reason !== "failing");
}

function isOnProbation({ losses }: Suspect): boolean {
  return hadHardlyBegun(losses.at(-1));
}

function hadHardlyBegun(loss: Loss | undefined): boolean {
  return loss !== undefined && loss.tokens < FEW_TOKENS;
}

/** The same for a request that is sent again, whatever id, seed and deadline its client gives it. */
function digestOf(start: Start): string {
  const sampling = { ...create(SamplingSchema, start.sampling), seed: undefined };
  const value = { ...start, sampling, requestId: "", traceparent: "", workerId: "", timeoutMs: 0, resume: undefined };
  const bytes = encodeGenerateRequest(create(GenerateRequestSchema, { command: { case: "start", value } }));
  return hash("sha256", bytes, "base64");
}

function refusal(): StatorError {
  const message = `two workers ended as they took this request, so it is refused for ${MEMORY_MINUTES} minutes`;
  return new StatorError(Code.Aborted, message);
}

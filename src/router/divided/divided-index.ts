import type { Peer } from "../../mesh/peer.js";
import type { ModelCatalog } from "../model-catalog.js";
import type { Prompt } from "../prompt.js";
import type { Requirements } from "../requirements.js";
import type { Placement, Placer, WorkerPool } from "../worker-pool.js";
import { IndexLink } from "./index-link.js";
import type { IndexShares } from "./index-shares.js";

/** A prompt that has waited longer than this, as in the queue, is looked up again. */
const FRESH_MS = 50;
/** The least time between two streams to a router that is ready but ends them. */
const RELINK_MS = 250;

/**
 * Asks every router where a prompt is cached, and leaves the pick to the pool. So filters, the queue, prefix pulls and
 * remote prefill work as they do with an index of the pool's own.
 */
export class DividedIndex implements Placer {
  /** Requests that were routed by load, since no router answered. */
  fallbacks = 0;
  readonly #links = new Map<Peer, IndexLink>();
  readonly #lookedUpAt = new WeakMap<Prompt, number>();
  readonly #stopListening: () => void;
  /** A router that only gateways ask has no use for the other routers. */
  #isInUse = false;
  #connected: Promise<void> | undefined;

  constructor(
    private readonly shares: IndexShares,
    private readonly catalog: ModelCatalog,
  ) {
    this.#stopListening = catalog.changes.listen(() => this.#update());
  }

  /** Sets `prompt.holdings`, or clears it if no router answers. */
  async lookUp(pool: WorkerPool, prompt: Prompt): Promise<void> {
    const hashes = pool.router.view.blockSizes.map((blockSize) => {
      const { buffer, byteOffset, byteLength } = prompt.hashes(blockSize);
      return { blockSize, blockHashes: new Uint8Array(buffer, byteOffset, byteLength) };
    });
    const bytes = hashes.reduce((sum, { blockHashes }) => sum + blockHashes.length, 0);
    const query = { model: pool.card.name, hashes };
    if (!this.#isInUse) {
      this.#isInUse = true;
      this.#connected = this.shares.watchAll();
      this.#update();
    }
    await this.#connected;
    const answers = await Promise.all([...this.#links.values()].map((link) => link.lookUp(query, bytes)));
    prompt.holdings = answers.some(Boolean) ? answers.flatMap((holdings) => holdings ?? []) : undefined;
    this.#lookedUpAt.set(prompt, performance.now());
  }

  async place(pool: WorkerPool, prompt: Prompt, requirements: Requirements): Promise<Placement | undefined> {
    if (performance.now() - (this.#lookedUpAt.get(prompt) ?? -Infinity) > FRESH_MS) await this.lookUp(pool, prompt);
    if (prompt.holdings) return pool.place(prompt, requirements);
    const placement = pool.placeByLoad(prompt, requirements);
    if (placement) this.fallbacks++;
    return placement;
  }

  close(): void {
    this.#isInUse = false;
    this.#stopListening();
    this.shares.close();
    for (const link of this.#links.values()) link.close();
  }

  /** Streams stay open between look-ups, since the queue and the watchdog need the news that they bring. */
  #update(): void {
    for (const [router, link] of this.#links) {
      if (router.ready) link.refresh();
      else link.close();
    }
    for (const router of this.#isInUse ? this.shares.routers : []) {
      if (!router.ready || this.#links.has(router)) continue;
      const relink = (): void => {
        this.#links.delete(router);
        this.#update();
      };
      this.#links.set(router, new IndexLink(router, this.catalog, () => setTimeout(relink, RELINK_MS).unref()));
    }
  }
}

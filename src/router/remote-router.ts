import { create } from "@bufbuild/protobuf";
import { parseAddress } from "../common/address.js";
import { InstanceSchema } from "../gen/stator/v1/register_pb.js";
import { type FindBestWorkerResponse, RouterService } from "../gen/stator/v1/router_pb.js";
import { Peer, type PeerOptions } from "../mesh/peer.js";
import { traceHeaders } from "../rpc/trace-header.js";
import type { Prompt } from "./prompt.js";
import type { Requirements } from "./requirements.js";
import type { Placement, Placer, WorkerPool } from "./worker-pool.js";

/** Past this, a better choice of worker is not worth the wait. */
const CALL = { timeoutMs: 500 };

/** Asks a standalone router. Whenever that gives no usable answer, the pool's own policy decides. */
export class RemoteRouter implements Placer {
  fallbacks = 0;
  readonly #link: Peer;

  constructor(address: string, options: PeerOptions) {
    parseAddress(address, "--remote-router");
    this.#link = new Peer(create(InstanceSchema, { address }), options, () => {});
  }

  async place(
    pool: WorkerPool,
    prompt: Prompt,
    requirements: Requirements,
    traceparent: string,
  ): Promise<Placement | undefined> {
    const hasChoice = !requirements.workerId && prompt.tokenCount > 0 && pool.candidates(requirements).length > 0;
    if (!hasChoice) return pool.place(prompt, requirements);

    const found = await this.#ask(pool, prompt, requirements, traceparent);
    // Booked here too, so that the load is known if the router goes. It also checks the pick of an older router.
    const local = found && pool.place(prompt, { ...requirements, workerId: found.rankId || found.workerId });
    if (!found || !local) {
      if (found) this.#update(found, false, true);
      this.fallbacks++;
      return pool.place(prompt, requirements);
    }
    let prefilled = false;
    let released = false;
    return {
      ...local,
      policy: "remote",
      overlapTokens: found.overlapTokens,
      cost: found.cost,
      holder: holderOf(pool, found),
      prefilled: () => {
        prefilled = true;
        local.prefilled();
        this.#update(found, true, false);
      },
      release: () => {
        if (released) return;
        released = true;
        local.release();
        this.#update(found, prefilled, true);
      },
    };
  }

  close(): void {
    this.#link.close();
  }

  async #ask(
    pool: WorkerPool,
    prompt: Prompt,
    requirements: Requirements,
    traceparent: string,
  ): Promise<FindBestWorkerResponse | undefined> {
    if (!this.#link.ready) return undefined;
    const { card, answering } = pool;
    const { blockSize } = card;
    const { tokenCount, needs = [], counts, excluded = new Set() } = requirements;
    const [model, fingerprint] = [requirements.model || card.name, requirements.fingerprint || pool.fingerprint];
    const blockHashes = [...prompt.hashes(blockSize)];
    const request = {
      model,
      fingerprint,
      blockSize,
      blockHashes,
      tokenCount,
      features: needs.map(({ feature }) => feature),
      counts,
      excludedWorkerIds: [...excluded, ...answering.filter(({ setAside }) => setAside).map(({ id }) => id)],
    };
    return this.#link.channel
      .client(RouterService)
      .findBestWorker(request, { ...CALL, headers: traceHeaders(traceparent) })
      .catch((error) => void this.#link.warn(`the router at ${this.#link.name} gave no pick`, error));
  }

  /** A lost update is no harm: the booking expires. */
  #update({ bookingId }: FindBestWorkerResponse, prefilled: boolean, finished: boolean): void {
    if (!this.#link.ready) return;
    this.#link.channel
      .client(RouterService)
      .updateBooking({ bookingId, prefilled, finished }, CALL)
      .catch(() => {});
  }
}

function holderOf({ members }: WorkerPool, { holderId, holderTokens }: FindBestWorkerResponse): Placement["holder"] {
  const peer = holderId ? members.find(({ id, ready }) => id === holderId && ready) : undefined;
  return peer && { peer, tokenCount: holderTokens };
}

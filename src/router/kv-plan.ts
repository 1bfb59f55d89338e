import { create } from "@bufbuild/protobuf";
import { type KvSource, KvSourceSchema } from "../gen/stator/v1/generate_pb.js";
import { type RemotePrefill, Role } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { Prompt } from "./prompt.js";
import type { Booking } from "./router.js";
import { canSendTo, type Placement, type WorkerPool } from "./worker-pool.js";

export type RemotePrefillPolicy = Pick<RemotePrefill, "conditional" | "maxLocalPrefillLength" | "maxPrefillQueueSize">;

const ALWAYS: RemotePrefillPolicy = { conditional: false, maxLocalPrefillLength: 0, maxPrefillQueueSize: 0 };

/** Where a worker can get a prompt's KV without computing it. They are hints: the worker copes if they are wrong. */
export interface KvPlan {
  hints: { prefixHolder?: KvSource | undefined; prefillWorker?: KvSource; maxLocalPrefillLength?: number };
  /** On the prefill worker, if it is likely to be needed. */
  booking?: (Booking & { peer: Peer }) | undefined;
}

export interface KvPlanOptions {
  /** For workers whose records state no policy of their own. */
  remotePrefill: RemotePrefillPolicy | undefined;
  /** A draining worker that was serving this request, and so has all of its KV. */
  handedOverBy: Peer | undefined;
  /** The digest of the request's adapter, which a prefill worker must have. */
  adapter?: string | undefined;
}

export function planKv(pool: WorkerPool, placement: Placement, prompt: Prompt, options: KvPlanOptions): KvPlan {
  const { peer, target } = placement;
  if (!peer.instance.kvTransferAddress || target.blockSize === 0) return { hints: {} };
  const { tokenCount } = prompt;
  const { handedOverBy } = options;
  const holder = handedOverBy && canSendTo(handedOverBy, peer) ? { peer: handedOverBy, tokenCount } : placement.holder;
  const prefixHolder = holder && sourceOf(holder.peer, holder.tokenCount);

  const policy =
    peer.instance.remotePrefill ?? options.remotePrefill ?? (peer.instance.role === Role.DECODE ? ALWAYS : undefined);
  const maxLocalPrefillLength = policy?.conditional ? policy.maxLocalPrefillLength : 0;
  const mayGoRemote = policy !== undefined && tokenCount > Math.max(maxLocalPrefillLength, target.blockSize);
  const prefill = mayGoRemote ? pool.pickPrefill(prompt, peer, options.adapter) : undefined;
  if (!prefill || (policy?.conditional && prefill.target.requests >= policy.maxPrefillQueueSize))
    return { hints: { prefixHolder } };

  // It is named even for a prompt that seems to be cached, since those blocks may only be expected, or just evicted.
  const hints = { prefixHolder, prefillWorker: sourceOf(prefill.peer, tokenCount), maxLocalPrefillLength };
  const isNeeded = tokenCount - (holder?.tokenCount ?? 0) > Math.max(maxLocalPrefillLength, target.blockSize);
  return { hints, booking: isNeeded ? { ...pool.router.book(prefill, prompt), peer: prefill.peer } : undefined };
}

function sourceOf({ instance }: Peer, tokenCount: number): KvSource {
  return create(KvSourceSchema, { instanceId: instance.id, address: instance.kvTransferAddress, tokenCount });
}

import { createHash } from "node:crypto";
import { Code, StatorError } from "../common/stator-error.js";
import { type EncodeResponse, EncodeService } from "../gen/stator/v1/encode_pb.js";
import type { MediaKind } from "../gen/stator/v1/generate_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { mediaName } from "../request/chat-media.js";
import { traceHeaders } from "../rpc/trace-header.js";

/** Long enough for a lost encoder to be seen as lost before it is asked again. */
const RETRY_MS = 500;

export interface EncoderClientOptions {
  endpoint: string;
  /** The served name. Undefined takes any. */
  model: string | undefined;
  maxFailovers: number;
  failoverTimeoutMs: number;
}

/** Sends each file to the encoder that is likeliest to have it cached, and to the next if that one fails. */
export class EncoderClient {
  constructor(
    private readonly peers: PeerSet,
    private readonly options: EncoderClientOptions,
  ) {}

  get ready(): Peer[] {
    const { endpoint, model } = this.options;
    return [...this.peers].filter(
      ({ ready, instance }) =>
        ready &&
        instance.endpoint === endpoint &&
        instance.card &&
        (model ?? instance.card.name) === instance.card.name,
    );
  }

  async encode(kind: MediaKind, data: Uint8Array, signal: AbortSignal, traceparent = ""): Promise<EncodeResponse> {
    const { maxFailovers, failoverTimeoutMs } = this.options;
    const content = createHash("sha256").update(data).digest();
    const tried = new Set<Peer>();
    const untried = (): Peer[] =>
      this.ready.filter((peer) => !tried.has(peer) && peer.instance.card!.media.includes(kind));
    let losses = 0;
    let lastError = new StatorError(
      Code.Unavailable,
      `no encoder for ${mediaName(kind)} was ready within ${failoverTimeoutMs} ms`,
    );
    let giveUpAt = performance.now() + failoverTimeoutMs;
    for (;;) {
      signal.throwIfAborted();
      const peer = preferred(untried(), content);
      if (!peer) {
        // Full encoders are worth a quick 429; lost ones are worth a wait for them or their successors.
        if (lastError.code !== Code.Unavailable || performance.now() > giveUpAt) throw lastError;
        await this.peers.changes.until(() => untried().length > 0, { signal, timeoutMs: RETRY_MS });
        tried.clear();
        continue;
      }
      tried.add(peer);
      try {
        return await peer.channel
          .client(EncodeService)
          .encode({ kind, data }, { signal, headers: traceHeaders(traceparent) });
      } catch (error) {
        signal.throwIfAborted();
        lastError = StatorError.from(error);
        const isLoss = lastError.code === Code.Unavailable || lastError.code === Code.Internal;
        if (!isLoss && lastError.code !== Code.ResourceExhausted) throw lastError;
        giveUpAt = performance.now() + failoverTimeoutMs;
        if (isLoss && ++losses > maxFailovers) {
          throw new StatorError(Code.Aborted, `the file failed on ${losses} encoders: ${lastError.message}`, {
            cause: error,
          });
        }
      }
    }
  }
}

/** Rendezvous hashing: every processor agrees, and a change of encoders moves few files. */
function preferred(encoders: readonly Peer[], content: Buffer): Peer | undefined {
  const scoreOf = ({ id }: Peer): Buffer => createHash("sha256").update(content).update(id).digest();
  return encoders.toSorted((a, b) => scoreOf(a).compare(scoreOf(b)))[0];
}

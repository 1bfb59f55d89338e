import { createHash } from "node:crypto";
import type { StatorError } from "../common/stator-error.js";
import { type EncodeResponse, EncodeService } from "../gen/stator/v1/encode_pb.js";
import type { MediaKind } from "../gen/stator/v1/generate_pb.js";
import { Failover, type FailoverLimits, type Job, judgeByCode, type Verdict } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { WaitQueue } from "../mesh/wait-queue.js";
import { mediaName } from "../request/chat-media.js";
import { isBrokenConnection } from "../rpc/grpc-channel.js";
import { traceHeaders } from "../rpc/trace-header.js";
import type { Logger } from "../telemetry/logger.js";

export interface EncoderClientOptions extends FailoverLimits {
  endpoint: string;
  /** The served name. Undefined takes any. */
  model: string | undefined;
  logger: Logger;
}

/** Sends each file to the encoder that is likeliest to have it cached, and to the next if that one fails. */
export class EncoderClient {
  readonly #queue: WaitQueue;

  constructor(
    private readonly peers: PeerSet,
    private readonly options: EncoderClientOptions,
  ) {
    this.#queue = new WaitQueue(peers.changes, () => this.ready);
  }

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
    const content = createHash("sha256").update(data).digest();
    const candidates = (): Peer[] => this.ready.filter(({ instance }) => instance.card!.media.includes(kind));
    async function* run({ channel }: Peer): AsyncGenerator<EncodeResponse> {
      yield channel.client(EncodeService).encode({ kind, data }, { signal, headers: traceHeaders(traceparent) });
    }
    const job: Job<EncodeResponse> = {
      progress: { started: false, resumable: true },
      canUse: (peer) => candidates().includes(peer),
      async place(excluded) {
        const peer = preferred(
          candidates().filter(({ name }) => !excluded.has(name)),
          content,
        );
        return peer && { peer, run: () => run(peer) };
      },
    };
    const noun = `${mediaName(kind)} encoder`;
    return new Failover(job, { ...this.options, noun, queue: this.#queue, judge }).result(signal);
  }
}

function judge(error: StatorError): Verdict {
  return isBrokenConnection(error) ? "loss" : judgeByCode(error);
}

/** Rendezvous hashing: every processor agrees, and a change of encoders moves few files. */
function preferred(encoders: readonly Peer[], content: Buffer): Peer | undefined {
  const scoreOf = ({ id }: Peer): Buffer => createHash("sha256").update(content).update(id).digest();
  return encoders.toSorted((a, b) => scoreOf(a).compare(scoreOf(b)))[0];
}

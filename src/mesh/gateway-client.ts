import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { credentials } from "@grpc/grpc-js";
import { settlesWithin } from "../common/abort.js";
import { parseAddress } from "../common/address.js";
import { splitList } from "../common/comma-list.js";
import { Notifier } from "../common/notifier.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { type Output, type Start, StartSchema } from "../gen/stator/v1/generate_pb.js";
import { InstanceSchema } from "../gen/stator/v1/register_pb.js";
import { ConnectionLost } from "../rpc/generate/client.js";
import { type StartInit, sendable } from "../rpc/generate/types.js";
import type { ClientSecurity } from "../rpc/grpc-channel.js";
import { createLogger, type Logger } from "../telemetry/logger.js";
import type { CallOptions } from "./endpoint-client.js";
import {
  DEFAULT_FAILOVER_LIMITS,
  Failover,
  type FailoverOptions,
  GaveUp,
  type Job,
  judgeByCode,
  type Verdict,
} from "./failover.js";
import { Peer } from "./peer.js";
import { ResumePoint } from "./resume-point.js";
import { WaitQueue } from "./wait-queue.js";

const DIAGNOSIS_MS = 500;

/** How a client gets into a public port. */
export interface GatewayAccess {
  /** Sent as a bearer token. */
  apiKey?: string | undefined;
  /** `true` trusts Node's own authorities. `ca` is PEM text, and replaces them. */
  tls?: boolean | { ca?: string | Buffer | undefined } | undefined;
}

export interface GatewayClientOptions extends GatewayAccess {
  /** How many gateways a request may lose before it fails. Defaults to 3. */
  maxFailovers?: number;
  /** How long a request waits for a gateway that will take it. Defaults to 30000. */
  failoverTimeoutMs?: number;
  /** A gateway that is silent for this long counts as dead. Defaults to 4000. */
  peerTimeoutMs?: number;
  logger?: Logger;
}

/** A client of one or more gateways. When one dies or drains, its answers go on at another, with nothing lost or repeated. */
export class GatewayClient {
  readonly #gateways: Peer[];
  readonly #failover: FailoverOptions;
  #turn = 0;
  #closed = false;

  /** `addresses` are HOST:PORT, of public or mesh ports. */
  constructor(addresses: string | readonly string[], options: GatewayClientOptions = {}) {
    const list = splitList(addresses);
    if (list.length === 0) throw invalid("addresses", "must name at least one gateway", addresses);
    for (const address of list) parseAddress(address, "addresses");
    const { peerTimeoutMs, logger = createLogger("stator", "silent") } = options;
    const link = { peerTimeoutMs, security: gatewaySecurity(options), logger };
    const changes = new Notifier();
    this.#gateways = list.map((address) => new Peer(create(InstanceSchema, { address }), link, () => changes.notify()));
    this.#failover = {
      maxFailovers: options.maxFailovers ?? DEFAULT_FAILOVER_LIMITS.maxFailovers,
      failoverTimeoutMs: options.failoverTimeoutMs ?? DEFAULT_FAILOVER_LIMITS.failoverTimeoutMs,
      noun: "gateway",
      queue: new WaitQueue(changes, () => this.#gateways),
      logger,
      judge: judgeGateway,
    };
  }

  /** The last output has a `finish`; a failure is thrown as a StatorError. */
  async *generate(init: StartInit, { signal }: CallOptions = {}): AsyncGenerator<Output> {
    const start = { ...sendable(StartSchema, init, Code.InvalidArgument) };
    start.requestId ||= randomUUID();
    try {
      yield* new Failover(this.#jobOf(start, signal), this.#failover).run(signal);
    } catch (error) {
      if (error instanceof GaveUp) throw error.cause ?? (await this.#whyNoneIsReady(this.#failover.failoverTimeoutMs));
      throw refusedKeyIn(error) ?? StatorError.from(error, signal?.aborted ? Code.Canceled : Code.Internal);
    }
  }

  /** Fails the open requests. */
  close(): void {
    this.#closed = true;
    for (const gateway of this.#gateways) gateway.close();
    this.#failover.queue.wakeAll();
  }

  #jobOf(start: Start, signal: AbortSignal | undefined): Job<Output> {
    const { requestId } = start;
    const point = new ResumePoint(start);
    const deadline = performance.now() + (start.timeoutMs || Number.POSITIVE_INFINITY);
    async function* run(gateway: Peer): AsyncGenerator<Output> {
      const timeoutMs = start.timeoutMs && Math.max(Math.ceil(deadline - performance.now()), 1);
      for await (const output of gateway.generate({ ...point.request(), timeoutMs }, signal)) {
        point.record(output);
        yield { ...output, requestId };
      }
    }
    return {
      requestId,
      deadline,
      progress: point,
      canUse: () => true,
      place: async (excluded) => {
        if (this.#closed) throw new StatorError(Code.Canceled, "the client was closed");
        if (performance.now() >= deadline)
          throw new StatorError(Code.DeadlineExceeded, `the request passed its timeout of ${start.timeoutMs} ms`);
        const untried = this.#gateways.filter(({ ready, name }) => ready && !excluded.has(name));
        const peer = untried[this.#turn++ % untried.length];
        return peer && { peer, run: () => run(peer) };
      },
    };
  }

  /** A certificate that is not trusted would otherwise look like a gateway that is down. */
  async #whyNoneIsReady(waitedMs: number): Promise<StatorError> {
    let reason = "";
    const checks = this.#gateways.map((gateway) =>
      gateway.confirmAlive().catch(({ message }: Error) => {
        reason ||= `: ${message}`;
      }),
    );
    await settlesWithin(Promise.all(checks), DIAGNOSIS_MS);
    return new StatorError(Code.Unavailable, `no gateway was ready within ${waitedMs} ms${reason}`);
  }
}

export function gatewaySecurity({ apiKey, tls }: GatewayAccess): ClientSecurity {
  const ca = typeof tls === "object" && tls.ca !== undefined ? Buffer.from(tls.ca) : null;
  const channelCredentials = tls ? credentials.createSsl(ca) : credentials.createInsecure();
  return { credentials: () => channelCredentials, headers: bearerHeaders(apiKey) };
}

/** Checks the key first, since a library's error for a bad header would show it. */
export function bearerHeaders(apiKey: string | undefined): Record<string, string> {
  const key = apiKey?.trim();
  if (!key) return {};
  if (/^[ -~]+$/.test(key)) return { authorization: `Bearer ${key}` };
  throw new StatorError(Code.InvalidArgument, "the API key must be one line of ASCII", { field: "apiKey" });
}

/** A refused key ends the whole stream, as a lost connection does, but no retry would help. */
export function refusedKeyIn(error: unknown): StatorError | undefined {
  const cause = error instanceof ConnectionLost ? error.cause : error;
  return cause instanceof StatorError && cause.code === Code.Unauthenticated ? cause : undefined;
}

function judgeGateway(error: StatorError): Verdict {
  if (error instanceof ConnectionLost) return refusedKeyIn(error) ? "final" : judgeByCode(error);
  // Another gateway may be less busy, or may know of a model that this one has yet to see.
  return [Code.Unavailable, Code.ResourceExhausted, Code.NotFound].includes(error.code) ? "refusal" : "final";
}

import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { credentials } from "@grpc/grpc-js";
import { settlesWithin } from "../common/abort.js";
import { parseAddress } from "../common/address.js";
import { Notifier } from "../common/notifier.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { splitList } from "../discovery/open-registry.js";
import { type Output, StartSchema } from "../gen/stator/v1/generate_pb.js";
import { InstanceSchema } from "../gen/stator/v1/register_pb.js";
import { ConnectionLost } from "../rpc/generate/client.js";
import { type StartInit, sendable } from "../rpc/generate/types.js";
import type { ClientSecurity } from "../rpc/grpc-channel.js";
import { createLogger, type Logger } from "../telemetry/logger.js";
import type { CallOptions } from "./endpoint-client.js";
import { Peer } from "./peer.js";
import { ResumePoint } from "./resume-point.js";

/** How soon a gateway that refused is asked again. */
const RETRY_MS = 100;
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
  readonly #changes = new Notifier();
  readonly #logger: Logger;
  #turn = 0;
  #closed = false;

  /** `addresses` are HOST:PORT, of public or mesh ports. */
  constructor(
    addresses: string | readonly string[],
    private readonly options: GatewayClientOptions = {},
  ) {
    const list = splitList(addresses);
    if (list.length === 0) throw invalid("addresses", "must name at least one gateway", addresses);
    for (const address of list) parseAddress(address, "addresses");
    this.#logger = options.logger ?? createLogger("stator", "silent");
    const peerOptions = {
      peerTimeoutMs: options.peerTimeoutMs,
      security: gatewaySecurity(options),
      logger: this.#logger,
    };
    this.#gateways = list.map(
      (address) => new Peer(create(InstanceSchema, { address }), peerOptions, () => this.#changes.notify()),
    );
  }

  /** The last output has a `finish`; a failure is thrown as a StatorError. */
  async *generate(init: StartInit, { signal }: CallOptions = {}): AsyncGenerator<Output> {
    const { maxFailovers = 3, failoverTimeoutMs = 30_000 } = this.options;
    const start = { ...sendable(StartSchema, init, Code.InvalidArgument) };
    start.requestId ||= randomUUID();
    const point = new ResumePoint(start);
    const deadline = start.timeoutMs > 0 ? performance.now() + start.timeoutMs : Number.POSITIVE_INFINITY;
    let losses = 0;
    let giveUpAt = performance.now() + failoverTimeoutMs;
    let lastError: StatorError | undefined;
    const refused = new Set<Peer>();

    for (;;) {
      if (signal?.aborted || this.#closed)
        throw StatorError.from(signal?.reason ?? "the client was closed", Code.Canceled);
      const timeLeft = Math.ceil(deadline - performance.now());
      if (timeLeft <= 0)
        throw new StatorError(Code.DeadlineExceeded, `the request passed its timeout of ${start.timeoutMs} ms`);
      const candidates = (): Peer[] => this.#gateways.filter((gateway) => gateway.ready && !refused.has(gateway));
      const gateway = candidates()[this.#turn++ % candidates().length];
      if (!gateway) {
        if (performance.now() > giveUpAt) throw lastError ?? (await this.#whyNoneIsReady(failoverTimeoutMs));
        if (lastError && !point.started && isFinalRefusal(lastError)) throw lastError;
        await this.#changes.until(() => candidates().length > 0, { signal, timeoutMs: RETRY_MS });
        refused.clear();
        continue;
      }
      const before = point.tokenCount;
      try {
        if (losses > 0) await gateway.confirmAlive();
        const timeoutMs = Number.isFinite(timeLeft) ? timeLeft : 0;
        for await (const output of gateway.generate({ ...point.request(), timeoutMs }, signal)) {
          point.record(output);
          yield { ...output, requestId: start.requestId };
        }
        return;
      } catch (error) {
        lastError = refusedKeyIn(error) ?? StatorError.from(error);
        const lost = lastError instanceof ConnectionLost;
        if (!isRetryable(lastError) || !point.resumable || (lost && ++losses > maxFailovers)) throw lastError;
        const progressed = point.tokenCount > before;
        if (lost || progressed) giveUpAt = performance.now() + failoverTimeoutMs;
        this.#logger[progressed ? "info" : "debug"](
          { requestId: start.requestId, gateway: gateway.name, cause: lastError.message },
          "moving a request to another gateway",
        );
        refused.add(gateway);
      }
    }
  }

  /** Fails the open requests. */
  close(): void {
    this.#closed = true;
    for (const gateway of this.#gateways) gateway.close();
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

/** Another gateway may be less busy, or may know of a model that this one has yet to see. */
function isRetryable({ code }: StatorError): boolean {
  return code === Code.Unavailable || isFinalRefusal({ code });
}

/** Once every gateway has said this to a new request, the caller should hear it. */
function isFinalRefusal({ code }: Pick<StatorError, "code">): boolean {
  return code === Code.ResourceExhausted || code === Code.NotFound;
}

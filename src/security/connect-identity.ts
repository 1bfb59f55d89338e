import { createSecureContext } from "node:tls";
import { pause } from "../common/abort.js";
import { Backoff } from "../common/backoff.js";
import { Notifier } from "../common/notifier.js";
import { messageOf } from "../common/stator-error.js";
import type { Logger } from "../telemetry/logger.js";
import { Reminder } from "../telemetry/reminder.js";
import type { ConnectApi, Indexed } from "./connect-api.js";
import { IntentionCache } from "./intention-cache.js";
import type { Certificates, Direction, MeshIdentity } from "./mesh-identity.js";
import type { SpiffeId } from "./spiffe-id.js";

const INTENTION_REFRESH_MS = 2000;
/** Keeps an agent that does not block from turning a watch into a busy loop. */
const QUERY_GAP_MS = 100;

/** An identity from Consul Connect. While Consul is away, the last certificates and intentions stand. */
export class ConnectIdentity implements MeshIdentity {
  certificates: Certificates | undefined;
  readonly changes = new Notifier();
  readonly #intentions = new IntentionCache();
  readonly #closing = new AbortController();
  readonly #reminder = new Reminder();
  /** What has been warned of, and has not come from Consul since. */
  readonly #missing = new Set<string>();
  #parts: Partial<Certificates> = {};

  constructor(
    readonly service: string,
    private readonly api: ConnectApi,
    private readonly logger: Logger,
  ) {
    void this.#follow(
      `a certificate for ${service}`,
      (index) => api.leaf(service, index),
      (leaf) => ({ cert: leaf.CertPEM, key: leaf.PrivateKeyPEM }),
    );
    void this.#follow(
      "the mesh's roots",
      (index) => api.roots(index),
      ({ Roots }) => ({ ca: Roots.map(({ RootCert }) => RootCert.trim()).join("\n") }),
    );
    void this.#followIntentions();
  }

  allows(direction: Direction, peer: SpiffeId): Promise<boolean> {
    const { api, service } = this;
    return this.#intentions.get(`${direction} ${peer.service}`, () => {
      const answer = direction === "inbound" ? api.authorize(service, peer.uri) : api.check(service, peer.service);
      answer.then(
        () => this.#noteRecovery("intentions"),
        (error) => this.#warn("intentions", error),
      );
      return answer;
    });
  }

  close(): void {
    if (this.#closing.signal.aborted) return;
    this.#closing.abort();
    this.api.close();
  }

  async #follow<Body>(
    what: string,
    query: (index: number) => Promise<Indexed<Body>>,
    read: (body: Body) => Partial<Certificates>,
  ): Promise<void> {
    const { signal } = this.#closing;
    const backoff = new Backoff(50, 1000);
    for (let index = 0; !signal.aborted; await pause(QUERY_GAP_MS, signal)) {
      try {
        const result = await query(index);
        this.#update(read(result.body));
        // An index that went backwards is that of a cluster that has lost its state.
        index = result.index < index ? 0 : result.index;
        backoff.reset();
        this.#noteRecovery(what);
      } catch (error) {
        index = 0;
        this.#warn(what, error);
        await pause(backoff.nextDelayMs(), signal);
      }
    }
  }

  #update(news: Partial<Certificates>): void {
    if (Object.values(news).some((pem) => !pem)) throw new Error("its answer was empty");
    const { cert, key, ca } = { ...this.#parts, ...news };
    if (cert === this.#parts.cert && ca === this.#parts.ca) return;
    createSecureContext({ cert, key, ca });
    this.#parts = { cert, key, ca };
    if (!cert || !key || !ca) return;
    if (this.certificates) this.logger.info({}, `${this.service} has ${news.ca ? "new roots" : "a new certificate"}`);
    this.certificates = { cert, key, ca };
    this.changes.notify();
  }

  async #followIntentions(): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      await this.#intentions.refresh();
      // Even without a change: open calls then ask again, which keeps their verdicts from leaving the cache.
      this.changes.notify();
      await pause(INTENTION_REFRESH_MS, signal);
    }
  }

  #warn(what: string, error: unknown): void {
    if (this.#closing.signal.aborted || !this.#reminder.isDue(what)) return;
    this.#missing.add(what);
    this.logger.warn({ cause: messageOf(error) }, `cannot get ${what} from Consul; will keep trying`);
  }

  #noteRecovery(what: string): void {
    if (this.#missing.delete(what)) this.logger.info({}, `got ${what} from Consul`);
  }
}

import { setMaxListeners } from "node:events";
import { onAbort, pause, settlesWithin, withAbortScope } from "../common/abort.js";
import { Backoff } from "../common/backoff.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import type { Logger } from "../telemetry/logger.js";
import { Reminder } from "../telemetry/reminder.js";
import { OutageFilter } from "./outage-filter.js";
import { DRAINING } from "./register-server.js";
import type { Lease, RegisterOptions, Registry } from "./registry.js";
import { SharedWatches } from "./shared-watches.js";

/** How long leaving may hold up a drain. */
const RELEASE_TIMEOUT_MS = 2000;
const QUIET_AFTER_DRAIN_MS = 3000;

/** One of several servers that front the same registry. Each method runs until it fails or its signal aborts. */
export interface RegistryServer {
  /** For logs. */
  readonly name: string;
  /** Keeps the instance listed, and calls `onListed` when that has succeeded. */
  hold(registration: Registration, onListed: () => void, signal: AbortSignal): Promise<void>;
  watch(namespace: string, listener: ServerListener, signal: AbortSignal): Promise<void>;
  close?(): void;
}

/** A server `isReadOnly` when it answers from what it has but takes no registration, as Consul does without a leader. */
export type ServerListener = (instances: readonly Instance[], isReadOnly?: boolean) => void;

export interface Registration extends RegisterOptions {
  instance: Instance;
  /** Unlist the instance, and return. */
  leaving: AbortSignal;
  /** Return once the running write is answered. If it were abandoned, it could still arrive and overwrite a newer record. */
  replaced: AbortSignal;
}

/** A registry on other machines: tries its servers in turn, for ever, and rides out their outages. */
export class RetryingRegistry implements Registry {
  readonly #closing = new AbortController();
  readonly #leases = new Map<string, { replaced: AbortController; ended: Promise<void> }>();
  readonly #watches = new SharedWatches((namespace, listener) => this.#watch(namespace, listener));
  /** New work begins at the server that answered last, and does not wait again on one that is away. */
  #lastReached = 0;
  fault: string | undefined;

  constructor(
    private readonly servers: readonly RegistryServer[],
    private readonly logger: Logger,
    private readonly outageGraceMs?: number,
  ) {
    setMaxListeners(0, this.#closing.signal);
  }

  register(instance: Instance, options: RegisterOptions = {}): Lease {
    const leaving = new AbortController();
    const replaced = new AbortController();
    const earlier = this.#leases.get(instance.id);
    let onListed = (): void => {};
    const listed = new Promise<void>((resolve) => {
      onListed = resolve;
    });
    const hold = async (scope: AbortController): Promise<void> => {
      onAbort(replaced.signal, () => scope.abort());
      // Waits for the earlier lease to end, so that two writes of one record cannot arrive out of order.
      earlier?.replaced.abort();
      await earlier?.ended;
      const registration = { ...options, instance, leaving: leaving.signal, replaced: replaced.signal };
      await this.#keepTrying(`register ${instance.id} with`, scope.signal, leaving.signal, (server, succeeded) => {
        const listedNow = (): void => {
          succeeded();
          onListed();
        };
        return server.hold(registration, listedNow, this.#closing.signal);
      });
    };
    const ended = withAbortScope(this.#closing.signal, hold).then(() => {
      onListed();
      if (this.#leases.get(instance.id)?.ended === ended) this.#leases.delete(instance.id);
    });
    this.#leases.set(instance.id, { replaced, ended });
    const release = async (): Promise<void> => {
      leaving.abort();
      await settlesWithin(ended, RELEASE_TIMEOUT_MS);
    };
    return { listed, release };
  }

  watch(namespace: string, listener: (instances: readonly Instance[]) => void): () => void {
    return this.#watches.watch(namespace, listener);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    for (const server of this.servers) server.close?.();
  }

  #watch(namespace: string, listener: (instances: readonly Instance[]) => void): () => void {
    const stopped = new AbortController();
    const ignoreClose = onAbort(this.#closing.signal, () => stopped.abort());
    const filter = new OutageFilter((instances) => stopped.signal.aborted || listener(instances), this.outageGraceMs);
    this.fault = `${this.servers[this.#lastReached]!.name} has not answered`;
    void this.#keepTrying("watch", stopped.signal, stopped.signal, async (server, succeeded) => {
      const update: ServerListener = (instances, isReadOnly) => {
        succeeded();
        this.fault = undefined;
        filter.update(instances, isReadOnly);
      };
      try {
        await server.watch(namespace, update, stopped.signal);
      } catch (error) {
        if (!stopped.signal.aborted) this.fault = `cannot watch ${server.name}: ${messageOf(error)}`;
        throw error;
      } finally {
        filter.interrupted();
      }
    });
    return () => {
      ignoreClose();
      stopped.abort();
    };
  }

  /** Warns once every server has failed, and then once a minute. `lastTry` lets a running attempt end, but starts no other. */
  async #keepTrying(
    action: string,
    stop: AbortSignal,
    lastTry: AbortSignal,
    attempt: (server: RegistryServer, succeeded: () => void) => Promise<void>,
  ): Promise<void> {
    const backoff = new Backoff(25, 1000);
    let warnings: Reminder | undefined;
    let quietUntil = 0;
    for (let turn = this.#lastReached; !stop.aborted; turn++) {
      const server = this.servers[turn % this.servers.length]!;
      try {
        return await attempt(server, () => {
          if (warnings) this.logger.info({}, `reached ${server.name}`);
          warnings = undefined;
          backoff.reset();
          this.#lastReached = turn % this.servers.length;
        });
      } catch (error) {
        if (stop.aborted || lastTry.aborted) return;
        const { code, message } = StatorError.from(error, Code.Unavailable);
        const fault = code === Code.Unavailable ? "an outage" : message;
        // A gateway that drains is no outage: another takes its place, or the whole mesh is stopping.
        if (message === DRAINING.message) quietUntil = performance.now() + QUIET_AFTER_DRAIN_MS;
        const isTrouble = backoff.failures >= this.servers.length - 1 && performance.now() >= quietUntil;
        if (isTrouble) warnings ??= new Reminder();
        const level = isTrouble && warnings?.isDue(fault) ? "warn" : "debug";
        this.logger[level]({ cause: message }, `cannot ${action} ${server.name}; will keep trying`);
        await pause(backoff.nextDelayMs(), stop);
      }
    }
  }
}

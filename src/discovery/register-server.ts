import { setImmediate as nextTurn } from "node:timers/promises";
import { equals } from "@bufbuild/protobuf";
import { onAbort, pause } from "../common/abort.js";
import { type AwakeTimer, setAwakeTimeout } from "../common/awake-timer.js";
import { Mailbox } from "../common/mailbox.js";
import { Notifier } from "../common/notifier.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { type Instance, InstanceSchema, type RegisterRequest, RegisterService } from "../gen/stator/v1/register_pb.js";
import { PEER_SERVICE } from "../rpc/grpc-security.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import { checkClaim } from "./check-claim.js";
import { checkInstance } from "./check-instance.js";
import { checkNamespace } from "./endpoint.js";
import { DEFAULT_OUTAGE_GRACE_MS } from "./outage-filter.js";
import type { Lease, Registry } from "./registry.js";

const MAX_INSTANCES = 10_000;
/**
 * Some clients, grpc-js among them, half-close a call as they cancel it. So a half-close means leaving only if
 * no cancel follows within this time.
 */
const CANCEL_WINDOW_MS = 100;

interface Relayed {
  instance: Instance;
  lease: Lease;
  expiry?: AwakeTimer;
}

export interface AdmissionHooks {
  /** Throws to turn an instance away. */
  admit?(instance: Instance): void;
  /** The instances that are known by other means than this server. */
  listed?(): Instance[];
}

/** Serves RegisterService from a registry. */
export class RegisterServer {
  readonly binding: ServiceBinding = bind(RegisterService, {
    register: (requests, { signal, values }) => this.#register(requests, values.get(PEER_SERVICE), signal),
    watch: ({ namespace }, { signal }) => this.#watch(checkNamespace(namespace, "namespace"), signal),
  });
  readonly #relayed = new Map<string, Relayed>();
  readonly #closing = new Notifier();
  #closed = false;

  constructor(
    private readonly registry: Registry,
    private readonly relayId: string,
    private readonly graceMs: number = DEFAULT_OUTAGE_GRACE_MS,
    private readonly hooks: AdmissionHooks = {},
  ) {}

  /** Ends every stream, which sends its client to another gateway. Their records are left to lapse. */
  close(): void {
    this.#closed = true;
    for (const { expiry } of this.#relayed.values()) expiry?.clear();
    this.#closing.notify();
  }

  async *#register(
    requests: AsyncIterable<RegisterRequest>,
    caller: string | undefined,
    signal: AbortSignal,
  ): AsyncGenerator<object> {
    this.#checkOpen();
    let held: Relayed | undefined;
    // Reads in a task of its own, so that `close` can end a stream while it waits for its client.
    const acknowledgements = new Mailbox<object>();
    const read = async (): Promise<void> => {
      for await (const { instance } of requests) {
        // A record that was relayed after its stream had ended would never expire.
        if (signal.aborted) return;
        if (!instance) throw invalid("instance", "is required", undefined);
        if (held && instance.id !== held.instance.id) throw invalid("instance.id", "must not change", instance.id);
        const checked = checkInstance(instance);
        if (caller !== undefined) checkClaim(checked, caller, this.#listed());
        this.hooks.admit?.(checked);
        held = this.#relay(checked);
        if (acknowledgements.length > 64) throw new StatorError(Code.ResourceExhausted, "responses are not being read");
        acknowledgements.push({});
      }
      await pause(CANCEL_WINDOW_MS, signal);
      // After a pause of this process, timers fire before the cancel that came meanwhile has been read.
      await nextTurn();
      if (held && !signal.aborted) await this.#release(held);
    };
    read().then(
      () => acknowledgements.close(),
      (error) => acknowledgements.close(error),
    );
    onAbort(signal, () => acknowledgements.close());
    const stopListening = this.#closing.listen(() => acknowledgements.close(DRAINING));
    try {
      yield* acknowledgements;
    } finally {
      stopListening();
      if (held) this.#markUnconfirmed(held);
    }
  }

  #listed(): Instance[] {
    return [...[...this.#relayed.values()].map(({ instance }) => instance), ...(this.hooks.listed?.() ?? [])];
  }

  #relay(instance: Instance): Relayed {
    this.#checkOpen();
    const earlier = this.#relayed.get(instance.id);
    if (!earlier && this.#relayed.size >= MAX_INSTANCES) {
      throw new StatorError(Code.ResourceExhausted, `this gateway is at its limit of ${MAX_INSTANCES} instances`);
    }
    earlier?.expiry?.clear();
    const relayed = { instance, lease: this.registry.register(instance, { relayId: this.relayId }) };
    this.#relayed.set(instance.id, relayed);
    return relayed;
  }

  async #release(relayed: Relayed): Promise<void> {
    if (this.#relayed.get(relayed.instance.id) !== relayed) return;
    this.#relayed.delete(relayed.instance.id);
    await relayed.lease.release();
  }

  /** A broken stream may mean a dead instance, or a live one on its way to another gateway. */
  #markUnconfirmed(relayed: Relayed): void {
    if (this.#closed || this.#relayed.get(relayed.instance.id) !== relayed) return;
    const unconfirmed = this.#relay({ ...relayed.instance, unconfirmed: true });
    unconfirmed.expiry = setAwakeTimeout(() => void this.#release(unconfirmed), this.graceMs);
  }

  async *#watch(
    namespace: string,
    signal: AbortSignal,
  ): AsyncGenerator<{ instances: Instance[]; removedIds: string[] }> {
    // Only the newest listing is kept, so a slow watcher gets fewer messages and not a backlog.
    let newest: readonly Instance[] | undefined;
    const changes = new Notifier();
    const stopWatching = this.registry.watch(namespace, (instances) => {
      newest = instances;
      changes.notify();
    });
    const stopListening = this.#closing.listen(() => changes.notify());
    onAbort(signal, () => {
      stopWatching();
      stopListening();
    });
    let sent: Map<string, Instance> | undefined;
    while (await changes.until(() => newest !== undefined || this.#closed, { signal })) {
      this.#checkOpen();
      const current = new Map(newest!.map((instance) => [instance.id, instance]));
      newest = undefined;
      const instances = [...current.values()].filter((instance) => !sameInstance(instance, sent?.get(instance.id)));
      const removedIds = [...(sent?.keys() ?? [])].filter((id) => !current.has(id));
      if (!sent || instances.length + removedIds.length > 0) yield { instances, removedIds };
      sent = current;
    }
  }

  #checkOpen(): void {
    if (this.#closed) throw DRAINING;
  }
}

export const DRAINING = new StatorError(Code.Unavailable, "the gateway is draining");

function sameInstance(instance: Instance, other: Instance | undefined): boolean {
  return instance === other || (other !== undefined && equals(InstanceSchema, instance, other));
}

import { setImmediate as nextTurn } from "node:timers/promises";
import { Notifier } from "../common/notifier.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { parseEndpoint } from "./endpoint.js";
import type { Lease, Registry } from "./registry.js";

/** The registry inside a gateway that was given no other. Other processes reach it through RegisterService. */
export class MemoryRegistry implements Registry {
  readonly #records = new Map<string, { instance: Instance; namespace: string }>();
  readonly #changes = new Notifier();
  #nextNotice: Promise<void> | undefined;

  register(instance: Instance): Lease {
    const record = { instance, namespace: parseEndpoint(instance.endpoint).namespace };
    const isNew = !this.#records.has(instance.id);
    this.#records.set(instance.id, record);
    // At once, since whether the next instance is admitted may depend on this one.
    if (isNew) this.#changes.notify();
    return {
      listed: isNew ? Promise.resolve() : this.#notifySoon(),
      release: async () => {
        if (this.#records.get(instance.id) !== record) return;
        this.#records.delete(instance.id);
        await this.#notifySoon();
      },
    };
  }

  watch(namespace: string, listener: (instances: readonly Instance[]) => void): () => void {
    const tell = (): void => {
      const records = [...this.#records.values()].filter((record) => record.namespace === namespace);
      listener(records.map(({ instance }) => instance));
    };
    tell();
    return this.#changes.listen(tell);
  }

  async close(): Promise<void> {}

  /** Each notice costs a watcher a pass over every instance, so the changes of one turn of the event loop share one. */
  #notifySoon(): Promise<void> {
    this.#nextNotice ??= nextTurn().then(() => {
      this.#nextNotice = undefined;
      this.#changes.notify();
    });
    return this.#nextNotice;
  }
}

import { Notifier } from "../common/notifier.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { parseEndpoint } from "./endpoint.js";
import type { Lease, Registry } from "./registry.js";

/** The registry inside a gateway that was given no other. Other processes reach it through RegisterService. */
export class MemoryRegistry implements Registry {
  readonly #records = new Map<string, { instance: Instance; namespace: string }>();
  readonly #changes = new Notifier();

  register(instance: Instance): Lease {
    const record = { instance, namespace: parseEndpoint(instance.endpoint).namespace };
    this.#records.set(instance.id, record);
    this.#changes.notify();
    return {
      listed: Promise.resolve(),
      release: async () => {
        if (this.#records.get(instance.id) !== record) return;
        this.#records.delete(instance.id);
        this.#changes.notify();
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
}

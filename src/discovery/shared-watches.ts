import type { Instance } from "../gen/stator/v1/register_pb.js";
import type { Registry } from "./registry.js";

type Listener = (instances: readonly Instance[]) => void;

interface SharedWatch {
  listeners: Set<Listener>;
  latest?: readonly Instance[];
  stop(): void;
}

/**
 * Runs one watch for each namespace, however many listen. A gateway watches on behalf of every client that joins it,
 * and blocking queries for each of them would use up the connections that its heartbeats need.
 */
export class SharedWatches {
  readonly #watches = new Map<string, SharedWatch>();

  constructor(private readonly startWatch: Registry["watch"]) {}

  watch(namespace: string, listener: Listener): () => void {
    const shared = this.#watches.get(namespace) ?? this.#start(namespace);
    // Wrapped, so that a function given twice counts twice.
    const own: Listener = (instances) => listener(instances);
    shared.listeners.add(own);
    if (shared.latest) own(shared.latest);
    return () => {
      if (!shared.listeners.delete(own) || shared.listeners.size > 0) return;
      this.#watches.delete(namespace);
      shared.stop();
    };
  }

  #start(namespace: string): SharedWatch {
    const shared: SharedWatch = { listeners: new Set(), stop() {} };
    this.#watches.set(namespace, shared);
    shared.stop = this.startWatch(namespace, (instances) => {
      shared.latest = instances;
      for (const listener of shared.listeners) listener(instances);
    });
    return shared;
  }
}

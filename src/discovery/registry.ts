import type { Instance } from "../gen/stator/v1/register_pb.js";

/** Says who exists. It is never on the path of a request, and its methods never wait for a server. */
export interface Registry {
  /** Why a watch has no current answer, in words that name the server. Undefined while it has one. */
  readonly fault?: string | undefined;

  /**
   * Lists an instance that has passed `checkInstance`, and keeps it listed through outages until the lease is released.
   * Registering the same id again replaces the record, and the earlier lease then does nothing.
   */
  register(instance: Instance, options?: RegisterOptions): Lease;

  /** Gives `listener` all of a namespace's instances, once they are known and after changes. Returns the way to stop. */
  watch(namespace: string, listener: (instances: readonly Instance[]) => void): () => void;

  /** Stops all work. Leases that were not released lapse. */
  close(): Promise<void>;
}

export interface RegisterOptions {
  /** The gateway that registers on the instance's behalf. Two gateways' records of one instance stay apart. */
  relayId?: string;
}

export interface Lease {
  /** Resolves once the registry has first accepted the record, or the lease has ended without that. */
  readonly listed: Promise<void>;
  /** Never fails: a record that cannot be removed lapses. */
  release(): Promise<void>;
}

import { type AwakeTimer, setAwakeTimeout } from "../common/awake-timer.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";

/** Several times what a live instance needs to register again. */
export const DEFAULT_OUTAGE_GRACE_MS = 15_000;

/**
 * Stands between a watch and its listener, so that a registry that is away, or that comes back empty, drops no one.
 * Instances known before an outage stay listed as unconfirmed until they are seen again or the grace period ends.
 */
export class OutageFilter {
  #current: readonly Instance[] = [];
  readonly #remembered = new Map<string, Instance>();
  #graceTimer: AwakeTimer | undefined;

  constructor(
    private readonly listener: (instances: readonly Instance[]) => void,
    private readonly graceMs: number = DEFAULT_OUTAGE_GRACE_MS,
  ) {}

  interrupted(): void {
    const wasListing = this.#current.length > 0;
    this.#rememberAll();
    if (wasListing) this.#tell();
  }

  /** No instance can register while the registry `isReadOnly`, so the grace period waits for that to end. */
  update(instances: readonly Instance[], isReadOnly = false): void {
    if (isReadOnly) this.#rememberAll();
    this.#current = instances;
    for (const { id } of instances) this.#remembered.delete(id);
    if (this.#remembered.size > 0 && !isReadOnly) {
      this.#graceTimer ??= setAwakeTimeout(() => {
        this.#remembered.clear();
        this.#tell();
      }, this.graceMs);
    }
    this.#tell();
  }

  #rememberAll(): void {
    this.#graceTimer?.clear();
    this.#graceTimer = undefined;
    for (const instance of this.#current) this.#remembered.set(instance.id, { ...instance, unconfirmed: true });
    this.#current = [];
  }

  #tell(): void {
    this.listener([...this.#current, ...this.#remembered.values()]);
  }
}

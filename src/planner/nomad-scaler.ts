import { Mutex } from "../common/mutex.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Logger } from "../telemetry/logger.js";
import { type NomadJobApi, NomadRefusal } from "./nomad-api.js";
import type { Scaler } from "./scaler.js";

/** One reading of the job serves all its services' calls of one round. */
const STATUS_LIFE_MS = 500;

interface GroupStatus {
  Desired: number;
  Running: number;
}

interface Allocation {
  TaskGroup: string;
  CreateIndex: number;
  ClientStatus: string;
  TaskStates: Record<string, { Failed: boolean; Events: { Type: string; DisplayMessage: string }[] }> | null;
}

/**
 * Scales the task groups of one Nomad job, each named as its service. Nomad refuses to scale a job during a deployment,
 * and each change of a count starts one. So a count that it refuses is kept, and offered again whenever it is read.
 */
export class NomadScaler implements Scaler {
  readonly #deferred = new Map<string, { count: number; reason: string }>();
  /** Allocations from before a group's last change say nothing of the replicas that it asked for. */
  readonly #changedAtIndex = new Map<string, number>();
  readonly #writing = new Mutex();
  #status: { at: number; groups: Promise<Record<string, GroupStatus>> } | undefined;

  constructor(
    private readonly api: NomadJobApi,
    private readonly logger: Logger,
    /** Nothing is written once it aborts. */
    private readonly leading: AbortSignal,
  ) {}

  async count(service: string): Promise<number> {
    if (this.#deferred.has(service)) {
      await this.#writing.run(this.leading, async () => {
        const change = this.#deferred.get(service);
        try {
          if (change && (await this.#offer(service, change.count, change.reason))) this.#deferred.delete(service);
        } catch (error) {
          if (error instanceof NomadRefusal) this.#deferred.delete(service);
          throw error;
        }
      });
    }
    return this.#deferred.get(service)?.count ?? (await this.#group(service)).Desired;
  }

  scale(service: string, count: number, reason: string): Promise<void> {
    return this.#writing.run(this.leading, async () => {
      if (await this.#offer(service, count, reason)) return void this.#deferred.delete(service);
      if (!this.#deferred.has(service))
        this.logger.info({}, `Nomad will scale the group ${service} once the job's deployment has ended`);
      this.#deferred.set(service, { count, reason });
    });
  }

  /** A group that waits for a machine has not failed, since one may come. */
  async failureOf(service: string): Promise<string | undefined> {
    const { Desired, Running } = await this.#group(service);
    if (Desired === 0 || Running > 0) return undefined;
    const since = this.#changedAtIndex.get(service) ?? 0;
    const [newest] = (await this.api.call<Allocation[]>("allocations"))
      .filter(({ TaskGroup, CreateIndex }) => TaskGroup === service && CreateIndex > since)
      .sort((a, b) => b.CreateIndex - a.CreateIndex);
    if (newest?.ClientStatus !== "failed") return undefined;
    const events = Object.values(newest.TaskStates ?? {}).flatMap(({ Failed, Events }) => (Failed ? Events : []));
    const cause = events.findLast(({ Type }) => Type === "Terminated" || /Fail/.test(Type)) ?? events.at(-1);
    return `its Nomad allocation failed${cause ? `: ${cause.DisplayMessage}` : ""}`;
  }

  /** False if a deployment is in the way. */
  async #offer(service: string, count: number, reason: string): Promise<boolean> {
    this.leading.throwIfAborted();
    try {
      const change = { Count: count, Target: { Group: service }, Message: reason };
      const { JobModifyIndex } = await this.api.call<{ JobModifyIndex: number }>("scale", change);
      this.#changedAtIndex.set(service, JobModifyIndex);
      return true;
    } catch (error) {
      if (error instanceof NomadRefusal && error.message.includes("active deployment")) return false;
      throw error;
    } finally {
      this.#status = undefined;
    }
  }

  async #group(service: string): Promise<GroupStatus> {
    if (!this.#status || performance.now() - this.#status.at > STATUS_LIFE_MS) {
      const status = this.api.call<{ TaskGroups: Record<string, GroupStatus> }>("scale");
      this.#status = { at: performance.now(), groups: status.then(({ TaskGroups }) => TaskGroups) };
    }
    const groups = await this.#status.groups;
    if (Object.hasOwn(groups, service)) return groups[service]!;
    const message = `the Nomad job ${this.api.job} has no group ${quote(service)}; it has ${Object.keys(groups).join(", ")}`;
    throw new StatorError(Code.NotFound, message, { field: "service" });
  }
}

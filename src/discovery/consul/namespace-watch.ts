import { pause, withAbortScope } from "../../common/abort.js";
import { messageOf } from "../../common/stator-error.js";
import type { Instance } from "../../gen/stator/v1/register_pb.js";
import type { Logger } from "../../telemetry/logger.js";
import { parseEndpoint } from "../endpoint.js";
import type { ServerListener } from "../retrying-registry.js";
import type { ConsulApi, HealthEntry, QueryResult } from "./consul-api.js";
import { fromServiceMeta, namespaceTag } from "./service-record.js";

/** Keeps a flapping service from turning a watch into a busy loop. */
const QUERY_GAP_MS = 20;

export interface WatchOptions {
  logger: Logger;
  /** Whether another agent could be watched in place of one that has lost the cluster. */
  hasAlternative: boolean;
}

interface Listing {
  instance: Instance;
  /** An operator has run `consul maint` on this record or on its agent. */
  maintenance: "service" | "node" | undefined;
}

type Catalog = QueryResult<Record<string, string[] | null>>;

interface WatchedService {
  stop: AbortController;
  /** Undefined until the first answer. */
  listings?: Listing[];
  unreadableIds: Set<string>;
}

/** Follows the catalog for a namespace's services, and each of those for its instances, by blocking queries. */
export class NamespaceWatch {
  readonly #services = new Map<string, WatchedService>();
  /** From the catalog's answers alone, since the streamed ones of health queries never know of a leader. */
  #hasLeader = true;

  constructor(
    private readonly api: ConsulApi,
    private readonly namespace: string,
    private readonly listener: ServerListener,
    private readonly options: WatchOptions,
  ) {}

  /** Rejects as soon as any query fails. The caller then aborts `signal`, and starts afresh. */
  run(signal: AbortSignal): Promise<never> {
    return new Promise((_, fail) => {
      let isFirst = true;
      const onCatalog = ({ body: tagsByName, hasLeader }: Catalog, hasChanged: boolean): void => {
        // Not on the first answer, so that a watcher that starts during an outage still learns what the agent knows.
        if (!hasLeader && !isFirst && this.options.hasAlternative) throw new Error("it has lost its leader");
        isFirst = false;
        if (!hasChanged && hasLeader === this.#hasLeader) return;
        this.#hasLeader = hasLeader;
        const names = Object.keys(tagsByName).filter((name) =>
          tagsByName[name]?.includes(namespaceTag(this.namespace)),
        );
        for (const name of names) if (!this.#services.has(name)) this.#watchService(name, signal).catch(fail);
        for (const [name, { stop }] of this.#services) {
          if (names.includes(name)) continue;
          stop.abort();
          this.#services.delete(name);
        }
        this.#tell();
      };
      this.#follow((index) => this.api.serviceTags(index, signal), onCatalog, signal).catch(fail);
    });
  }

  #watchService(name: string, parent: AbortSignal): Promise<void> {
    return withAbortScope(parent, async (stop) => {
      const service: WatchedService = { stop, unreadableIds: new Set() };
      this.#services.set(name, service);
      const onEntries = ({ body: entries }: QueryResult<HealthEntry[]>, hasChanged: boolean): void => {
        if (!hasChanged) return;
        service.listings = this.#readAll(entries, service);
        this.#tell();
      };
      await this.#follow((index) => this.api.serviceHealth(name, index, stop.signal), onEntries, stop.signal).catch(
        (error) => {
          if (!stop.signal.aborted) throw error;
        },
      );
    });
  }

  async #follow<Body>(
    query: (index: number) => Promise<QueryResult<Body>>,
    onAnswer: (result: QueryResult<Body>, hasChanged: boolean) => void,
    signal: AbortSignal,
  ): Promise<void> {
    for (let index = 0; ; await pause(QUERY_GAP_MS, signal)) {
      let result = await query(index);
      // An agent's streamed view may lag behind the servers, which answer any query that does not block.
      if (result.index < index && index > 1) result = await query(0);
      signal.throwIfAborted();
      if (result.index < index && index > 1) throw new Error("its index went backwards, so it has lost its state");
      onAnswer(result, index === 0 || result.index !== index);
      index = Math.max(result.index, 1);
    }
  }

  #readAll(entries: readonly HealthEntry[], service: WatchedService): Listing[] {
    const listings: Listing[] = [];
    const unreadableIds = new Set<string>();
    for (const { Service, Checks } of entries) {
      if (!Service.Tags?.includes(namespaceTag(this.namespace))) continue;
      try {
        const instance = fromServiceMeta(Service.Meta ?? {});
        instance.unconfirmed ||= Checks.some(({ Status }) => Status === "critical");
        const maintenance = (["service", "node"] as const).find((scope) =>
          Checks.some(({ CheckID }) => CheckID.startsWith(`_${scope}_maintenance`)),
        );
        if (parseEndpoint(instance.endpoint).namespace === this.namespace) listings.push({ instance, maintenance });
      } catch (error) {
        unreadableIds.add(Service.ID);
        if (service.unreadableIds.has(Service.ID)) continue;
        this.options.logger.warn({ service: Service.ID, cause: messageOf(error) }, "ignoring a Consul record");
      }
    }
    service.unreadableIds = unreadableIds;
    return listings;
  }

  #tell(): void {
    const services = [...this.#services.values()];
    if (!services.every(({ listings }) => listings)) return;
    this.listener(inUse(services.flatMap(({ listings }) => listings!)), !this.#hasLeader);
  }
}

/**
 * An instance that has moved to another agent or gateway has a lapsed record beside its live one. The live one is
 * used, so that the lapsed one can neither make the instance unconfirmed nor bring it out of maintenance.
 */
function inUse(listings: readonly Listing[]): Instance[] {
  const byId = new Map<string, Listing>();
  for (const listing of listings) {
    const other = byId.get(listing.instance.id);
    if (!other || authority(listing) > authority(other)) byId.set(listing.instance.id, listing);
  }
  return [...byId.values()].filter(({ maintenance }) => !maintenance).map(({ instance }) => instance);
}

/** Which of an instance's records wins. An agent's maintenance counts for little, as the instance may have left it. */
function authority({ instance, maintenance }: Listing): number {
  if (maintenance === "service") return 3;
  if (!instance.unconfirmed) return 2;
  return maintenance === "node" ? 1 : 0;
}

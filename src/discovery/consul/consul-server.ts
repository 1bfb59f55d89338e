import { setMaxListeners } from "node:events";
import { pause, withAbortScope } from "../../common/abort.js";
import type { Registration, RegistryServer, ServerListener } from "../retrying-registry.js";
import type { ConsulAccess } from "./consul-access.js";
import { ConsulApi, type TtlCheck } from "./consul-api.js";
import { NamespaceWatch, type WatchOptions } from "./namespace-watch.js";
import { toServiceRecord } from "./service-record.js";

const HEARTBEAT_MS = 2000;
const TTL = "6s";
/** Until then an instance that cannot reach Consul stays in use, as unconfirmed. */
const REAP_AFTER = "5m";

/** One Consul agent. The check is a TTL, so Consul need not be able to reach the instance. */
export class ConsulServer implements RegistryServer {
  readonly name: string;
  readonly #api: ConsulApi;

  constructor(
    access: ConsulAccess,
    private readonly options: WatchOptions,
  ) {
    this.#api = new ConsulApi(access);
    this.name = `Consul at ${access.origin}`;
  }

  /** A failed heartbeat ends the attempt, so that the next one restores a record that the agent has lost. */
  hold(registration: Registration, onListed: () => void, signal: AbortSignal): Promise<void> {
    const { instance, relayId, leaving, replaced } = registration;
    const record = toServiceRecord(instance, relayId);
    const passing = instance.failure === "" && !instance.unconfirmed;
    const check: TtlCheck = {
      name: "Stator heartbeat",
      ttl: TTL,
      status: passing ? "passing" : "critical",
      notes: instance.failure,
      deregistercriticalserviceafter: REAP_AFTER,
    };
    return withAbortScope(signal, async (wake) => {
      for (const end of [leaving, replaced]) end.addEventListener("abort", () => wake.abort(), { signal: wake.signal });
      if (leaving.aborted) wake.abort();
      else await this.#api.register(record, check, signal);
      // Registering over an existing check keeps its old status, so the first heartbeat follows at once.
      while (!wake.signal.aborted) {
        await this.#api.reportCheck(record.id, passing, signal);
        onListed();
        await pause(HEARTBEAT_MS, wake.signal);
      }
      if (leaving.aborted && !replaced.aborted) await this.#api.deregister(record.id, signal);
    });
  }

  watch(namespace: string, listener: ServerListener, parent: AbortSignal): Promise<void> {
    return withAbortScope(parent, ({ signal }) => {
      setMaxListeners(0, signal);
      return new NamespaceWatch(this.#api, namespace, listener, this.options).run(signal);
    });
  }

  close(): void {
    this.#api.close();
  }
}

import { EventEmitter } from "node:events";
import { Agent as HttpAgent, type IncomingMessage } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import Consul from "consul";
import { onAbort, withAwakeTimeout } from "../../common/abort.js";
import type { ConsulAccess } from "./consul-access.js";
import type { ServiceRecord } from "./service-record.js";

const WRITE_TIMEOUT_MS = 2000;
/** Short, because a frozen agent is noticed only when a query overruns this. */
const BLOCKING_WAIT_MS = 5000;

export interface HealthEntry {
  Service: { ID: string; Meta: Record<string, string> | null; Tags: string[] | null };
  Checks: { CheckID: string; Status: string }[];
}

export interface TtlCheck {
  name: string;
  ttl: string;
  status: "passing" | "critical";
  notes: string;
  deregistercriticalserviceafter: string;
}

export interface QueryResult<Body> {
  body: Body;
  index: number;
  /** As the agent says. From Consul 1.10 on it is always false for a blocking `serviceHealth`, which is streamed. */
  hasLeader: boolean;
}

/** The calls that Stator makes on one Consul agent, with the types and cancellation that the client package lacks. */
export class ConsulApi {
  readonly #consul: Consul;

  constructor(private readonly access: ConsulAccess) {
    const { baseUrl, tls } = access;
    // An agent takes about 200 connections from one address.
    const pool = { keepAlive: true, maxSockets: 100 };
    const options = { baseUrl, agent: tls ? new HttpsAgent({ ...pool, ...tls }) : new HttpAgent(pool) };
    this.#consul = new Consul(options);
  }

  async register(record: ServiceRecord, check: TtlCheck, signal: AbortSignal): Promise<void> {
    await this.#call(this.#consul.agent.service, "register", { ...record, check }, signal);
  }

  async reportCheck(serviceId: string, passing: boolean, signal: AbortSignal): Promise<void> {
    await this.#call(this.#consul.agent.check, passing ? "pass" : "fail", { id: `service:${serviceId}` }, signal);
  }

  async deregister(serviceId: string, signal: AbortSignal): Promise<void> {
    await this.#call(this.#consul.agent.service, "deregister", { id: serviceId }, signal);
  }

  /** The tags of each service. Like `serviceHealth`, it waits for a change after `index`. */
  serviceTags(index: number, signal: AbortSignal): Promise<QueryResult<Record<string, string[] | null>>> {
    return this.#query(this.#consul.catalog.service, "list", { index }, signal);
  }

  serviceHealth(service: string, index: number, signal: AbortSignal): Promise<QueryResult<HealthEntry[]>> {
    return this.#query(this.#consul.health, "service", { service, index }, signal);
  }

  async createSession(name: string, ttlMs: number, lockDelayMs: number, signal: AbortSignal): Promise<string> {
    const session = { name, ttl: `${ttlMs}ms`, lockdelay: `${lockDelayMs}ms` };
    const [, body] = await this.#call(this.#consul.session, "create", session, signal);
    return (body as { ID: string }).ID;
  }

  /** False if the session has ended. */
  async renewSession(id: string, signal: AbortSignal): Promise<boolean> {
    try {
      await this.#call(this.#consul.session, "renew", { id }, signal);
      return true;
    } catch (error) {
      if ((error as { response?: IncomingMessage }).response?.statusCode === 404) return false;
      throw error;
    }
  }

  async destroySession(id: string, signal: AbortSignal): Promise<void> {
    await this.#call(this.#consul.session, "destroy", { id }, signal);
  }

  /** The session that has the key's lock, if any does. */
  async sessionOfKey(key: string, signal: AbortSignal): Promise<string | undefined> {
    const [, body] = await this.#call(this.#consul.kv, "get", { key, consistent: true }, signal);
    return (body as { Session?: string } | undefined)?.Session;
  }

  /** Tells whether the session could take the key's lock, or give it up. */
  async setKey(
    key: string,
    value: string,
    lock: { acquire: string } | { release: string },
    signal: AbortSignal,
  ): Promise<boolean> {
    const [, body] = await this.#call(this.#consul.kv, "set", { key, value, ...lock }, signal);
    return body === true;
  }

  close(): void {
    this.#consul.destroy();
  }

  async #query<Api, Body>(
    api: Api,
    method: keyof Api,
    options: object,
    signal: AbortSignal,
  ): Promise<QueryResult<Body>> {
    // Stale reads answer at once when the cluster has no leader; the default ones fail.
    const blocking = { stale: true, wait: `${BLOCKING_WAIT_MS}ms` };
    const timeoutMs = BLOCKING_WAIT_MS + WRITE_TIMEOUT_MS;
    const [{ headers }, body] = await this.#call(api, method, { ...options, ...blocking }, signal, timeoutMs);
    const index = Number(headers["x-consul-index"]);
    if (!Number.isFinite(index)) throw new Error("its answer has no X-Consul-Index header");
    return { body: body as Body, index, hasLeader: headers["x-consul-knownleader"] !== "false" };
  }

  async #call<Api>(
    api: Api,
    method: keyof Api,
    options: object,
    signal: AbortSignal,
    timeoutMs = WRITE_TIMEOUT_MS,
  ): Promise<[IncomingMessage, unknown]> {
    signal.throwIfAborted();
    const call = api[method] as (options: object) => Promise<[IncomingMessage, unknown]>;
    const token = this.access.token() || undefined;
    return await withAwakeTimeout(timeoutMs, signal, (stop) => {
      // The client ignores AbortSignal, but gives up when its `ctx` emits "cancel".
      const ctx = Object.assign(new EventEmitter(), { includeResponse: true });
      const stopListening = onAbort(stop, () => ctx.emit("cancel"));
      return call.call(api, { ...options, token, ctx }).finally(stopListening);
    });
  }
}

import { Agent, request } from "undici";
import type { ConsulAccess } from "../discovery/consul/consul-access.js";

const CALL_TIMEOUT_MS = 2000;
const BLOCKING_WAIT_MS = 10_000;
/** An agent's first leaf can wait on the servers' limit on signing. */
const BLOCKING_TIMEOUT_MS = BLOCKING_WAIT_MS + 5000;
const MAX_RESPONSE_BYTES = 4 * 1024 * 1024;

export interface Indexed<Body> {
  body: Body;
  index: number;
}

/** Consul Connect's endpoints, which the client package lacks. After a failure the next call goes to the next agent. */
export class ConnectApi {
  readonly #agents: { access: ConsulAccess; dispatcher: Agent }[];
  #current = 0;

  constructor(agents: readonly ConsulAccess[]) {
    this.#agents = agents.map((access) => ({
      access,
      dispatcher: new Agent({ connect: access.tls, connections: 16, maxResponseSize: MAX_RESPONSE_BYTES }),
    }));
  }

  /** Like `roots`, it waits for a change after `index`. The agent renews a leaf for as long as it is asked for. */
  leaf(service: string, index: number): Promise<Indexed<{ CertPEM: string; PrivateKeyPEM: string }>> {
    return this.#query(`agent/connect/ca/leaf/${encodeURIComponent(service)}`, index);
  }

  roots(index: number): Promise<Indexed<{ Roots: { RootCert: string }[] }>> {
    return this.#query("agent/connect/ca/roots", index);
  }

  /** For the target to ask. It does not look at the URI's trust domain. */
  async authorize(target: string, clientUri: string): Promise<boolean> {
    const question = { Target: target, ClientCertURI: clientUri };
    const { body } = await this.#call<{ Authorized: boolean }>("agent/connect/authorize", CALL_TIMEOUT_MS, question);
    return body.Authorized === true;
  }

  /** The same for the source to ask, since `authorize` needs the right to write the target. */
  async check(source: string, destination: string): Promise<boolean> {
    const path = `connect/intentions/check?${new URLSearchParams({ source, destination })}`;
    return (await this.#call<{ Allowed: boolean }>(path, CALL_TIMEOUT_MS)).body.Allowed === true;
  }

  close(): void {
    for (const { dispatcher } of this.#agents) void dispatcher.destroy();
  }

  #query<Body>(path: string, index: number): Promise<Indexed<Body>> {
    return this.#call(`${path}?index=${index}&wait=${BLOCKING_WAIT_MS}ms`, BLOCKING_TIMEOUT_MS);
  }

  async #call<Body>(path: string, timeoutMs: number, question?: object): Promise<Indexed<Body>> {
    const turn = this.#current;
    const { access, dispatcher } = this.#agents[turn]!;
    const token = access.token();
    try {
      const { statusCode, headers, body } = await request(`${access.baseUrl}/${path}`, {
        dispatcher,
        signal: AbortSignal.timeout(timeoutMs),
        headers: token ? { "x-consul-token": token } : {},
        ...(question && { method: "POST", body: JSON.stringify(question) }),
      });
      const text = await body.text();
      if (statusCode !== 200) throw new Error(`${access.origin} answered ${statusCode}: ${text.trim().slice(0, 200)}`);
      return { body: JSON.parse(text), index: Number(headers["x-consul-index"]) || 0 };
    } catch (error) {
      if (this.#current === turn) this.#current = (turn + 1) % this.#agents.length;
      throw error;
    }
  }
}

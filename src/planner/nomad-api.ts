import { Agent, request } from "undici";
import { Code, invalid, messageOf, StatorError } from "../common/stator-error.js";
import { readSecretFile } from "../discovery/consul/consul-access.js";

const TIMEOUT_MS = 5000;
const MAX_RESPONSE_BYTES = 64 * 2 ** 20;
const MAX_MESSAGE_LENGTH = 300;

/** Nomad answered, and said no. */
export class NomadRefusal extends StatorError {}

/** The calls on one Nomad job. The variables are those of Nomad's own command. */
export class NomadJobApi {
  readonly #base: string;
  readonly #query = new URLSearchParams();
  readonly #headers: Record<string, string>;
  readonly #agent: Agent;

  constructor(
    address: string,
    readonly job: string,
    env: NodeJS.ProcessEnv = process.env,
  ) {
    const url = URL.canParse(address) ? new URL(address) : undefined;
    if (!url || !["http:", "https:"].includes(url.protocol))
      throw invalid("--nomad", "must be an http or https URL", address.replace(/.*@/s, ""));
    this.#base = `${url.origin}${url.pathname.replace(/\/$/, "")}/v1/job/${encodeURIComponent(job)}`;
    if (env.NOMAD_NAMESPACE) this.#query.set("namespace", env.NOMAD_NAMESPACE);
    if (env.NOMAD_REGION) this.#query.set("region", env.NOMAD_REGION);
    this.#headers = env.NOMAD_TOKEN ? { "x-nomad-token": env.NOMAD_TOKEN } : {};
    const [ca, cert, key] = ["NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY"].map((variable) =>
      env[variable] ? readSecretFile(env[variable], variable) : undefined,
    );
    const connect = { ca, cert, key, servername: env.NOMAD_TLS_SERVER_NAME || undefined };
    this.#agent = new Agent({ connect, maxResponseSize: MAX_RESPONSE_BYTES });
  }

  /** A GET under the job's path, or with a body a POST. */
  async call<Result>(path: string, body?: object): Promise<Result> {
    try {
      const response = await request(`${this.#base}/${path}?${this.#query}`, {
        method: body ? "POST" : "GET",
        body: body && JSON.stringify(body),
        headers: this.#headers,
        dispatcher: this.#agent,
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      const text = await response.body.text();
      if (response.statusCode === 200) return JSON.parse(text);
      const said = `${response.statusCode}: ${text.trim().slice(0, MAX_MESSAGE_LENGTH)}`;
      throw new NomadRefusal(Code.FailedPrecondition, `Nomad answered for the job ${this.job} with ${said}`);
    } catch (cause) {
      if (cause instanceof NomadRefusal) throw cause;
      throw new StatorError(Code.Unavailable, `cannot reach Nomad: ${messageOf(cause)}`, { cause });
    }
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }
}

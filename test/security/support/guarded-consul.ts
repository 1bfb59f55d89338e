import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { TestCa } from "../../support/certificates.js";
import { ConsulAgent, freePorts } from "../../support/consul.js";

const SERVER_NAME = "server.dc1.consul";
const doc = (name: string) =>
  readFileSync(new URL(`../../../docs/reference/operations/${name}`, import.meta.url), "utf8");

/** Each role's rules, as docs/reference/operations/consul.md gives them. */
export const POLICIES: Record<string, string> = Object.fromEntries(
  /```hcl\n([^`]+)```/
    .exec(doc("consul.md"))[1]
    .split("\n\n")
    .map((rules) => [/^# (\w+)/.exec(rules)[1], rules]),
);

/** Each source and destination, as docs/reference/operations/security.md gives them. */
export const INTENTIONS = [...doc("security.md").matchAll(/^\| `(dynamo-\w+)` \|([^|]+)\|/gm)].flatMap(
  ([, source, destinations]) => destinations.match(/dynamo-\w+/g).map((destination) => [source, destination]),
);

/** A real Consul with Connect, ACLs that deny by default, and an https port that verifies its clients. */
export class GuardedConsul {
  agent: ConsulAgent;
  /** The https port. */
  address: string;
  readonly tokens: Record<string, string> = {};
  readonly ca = new TestCa("Consul's agents");
  readonly #client = this.ca.issue();
  readonly #intentionIds = new Map<string, string>();

  async start() {
    const master = randomUUID();
    const { certFile, keyFile } = this.ca.issue({ sans: [`DNS:${SERVER_NAME}`] });
    this.agent = await ConsulAgent.onLoopback([], master);
    const [port] = await freePorts(1);
    this.address = `127.0.0.1:${port}`;
    this.agent.options.config = [
      "connect { enabled = true }",
      `acl { enabled = true, default_policy = "deny", tokens { master = "${master}", agent = "${master}" } }`,
      `ports { https = ${port} }`,
      `ca_file = "${this.ca.certFile}"`,
      `cert_file = "${certFile}"`,
      `key_file = "${keyFile}"`,
      "verify_incoming_https = true",
    ];
    await this.agent.start();
    // The CA and the ACL system come up a moment after the leader.
    for (let tries = 0; !(await this.#isUp()) && tries < 200; tries++) await new Promise((go) => setTimeout(go, 50));
    for (const [role, rules] of Object.entries(POLICIES)) await this.grant(role, rules);
    for (const [source, destination] of INTENTIONS) await this.intend(source, destination, "allow");
    return this;
  }

  async grant(role: string, rules: string) {
    const { ID } = await this.agent.api("acl/policy", { Name: role, Rules: rules });
    this.tokens[role] = (await this.agent.api("acl/token", { Policies: [{ ID }] })).SecretID;
  }

  async intend(source: string, destination: string, action: "allow" | "deny") {
    const intention = { SourceName: source, DestinationName: destination, SourceType: "consul", Action: action };
    const id = this.#intentionIds.get(`${source} ${destination}`);
    if (id) return void (await this.agent.api(`connect/intentions/${id}`, intention));
    const { ID } = await this.agent.api("connect/intentions", intention, "POST");
    this.#intentionIds.set(`${source} ${destination}`, ID);
  }

  /** Options for `connect` that reach this Consul with a role's token. */
  access(role: string) {
    const { certFile, keyFile } = this.#client;
    const consulTls = { caFile: this.ca.certFile, certFile, keyFile, serverName: SERVER_NAME };
    return { consul: `https://${this.address}`, consulToken: this.tokens[role], consulTls };
  }

  /** The same, with the role's identity from Connect. */
  identity(role: string) {
    return { ...this.access(role), meshTls: "consul" as const, meshService: `dynamo-${role}` };
  }

  /** The same as `access`, for a process. */
  variables(role: string) {
    return {
      CONSUL_HTTP_SSL: "true",
      CONSUL_HTTP_TOKEN_FILE: this.#write(`${role}.token`, `${this.tokens[role]}\n`),
      CONSUL_CACERT: this.ca.certFile,
      CONSUL_CLIENT_CERT: this.#client.certFile,
      CONSUL_CLIENT_KEY: this.#client.keyFile,
      CONSUL_TLS_SERVER_NAME: SERVER_NAME,
    };
  }

  /** A service's real certificate in files: a peer that has its identity, and enforces no intention itself. */
  async files(service: string) {
    const leaf = await this.agent.api(`agent/connect/ca/leaf/${service}`);
    const { Roots } = await this.agent.api("agent/connect/ca/roots");
    const stem = randomUUID();
    return {
      meshCert: this.#write(`${stem}.crt`, leaf.CertPEM),
      meshKey: this.#write(`${stem}.key`, leaf.PrivateKeyPEM),
      meshCa: this.#write(`${stem}.roots`, Roots.map(({ RootCert }) => RootCert).join("\n")),
    };
  }

  async uriOf(service: string): Promise<string> {
    return (await this.agent.api(`agent/connect/ca/leaf/${service}`)).ServiceURI;
  }

  /** Gives the CA a new key, and so a new root. Agents renew each leaf at some time in the next 30 s. */
  async rotateRoot() {
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    const Config = { PrivateKey: privateKey.export({ type: "sec1", format: "pem" }), LeafCertTTL: "72h" };
    const { Config: earlier } = await this.agent.api("connect/ca/configuration");
    await this.agent.api("connect/ca/configuration", { Provider: "consul", Config: { ...earlier, ...Config } });
  }

  async stop() {
    await this.agent?.kill();
    this.ca.remove();
  }

  #isUp() {
    return Promise.all([this.agent.api("acl/policies"), this.agent.api("connect/ca/configuration")]).then(
      () => true,
      () => false,
    );
  }

  #write(name: string, text: string) {
    writeFileSync(join(this.ca.folder, name), text);
    return join(this.ca.folder, name);
  }
}

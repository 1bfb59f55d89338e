import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { promisify } from "node:util";
import { pause } from "../../src/common/abort.js";
import { findProgram } from "./programs.js";

const START_TIMEOUT_MS = 60_000;
const CALL_TIMEOUT_MS = 10_000;
const MAX_LOG_LENGTH = 64 * 1024;
const PORT_NAMES = ["http", "dns", "server", "serf_lan"] as const;

export interface AgentOptions {
  host: string;
  ports: Record<(typeof PORT_NAMES)[number], number>;
  /** Flags for `consul agent`. */
  flags: string[];
  /** Lines of HCL, which win over this class's own. */
  config?: string[];
  /** A command that runs the agent, such as one that enters a network namespace. */
  launcher?: string[];
  /** For this class's own calls. */
  token?: string;
}

/** A real `consul agent` that talks to nothing but the addresses it is given. It can be stopped and started again. */
export class ConsulAgent {
  readonly url: string;
  /** The end of what it has printed. */
  log = "";
  #child: ChildProcess | undefined;

  constructor(readonly options: AgentOptions) {
    this.url = `http://${options.host}:${options.ports.http}`;
  }

  /** One server on loopback, not yet started. It keeps nothing, so each start is an empty one. */
  static async onLoopback(flags: string[] = [], token?: string): Promise<ConsulAgent> {
    const free = await freePorts(PORT_NAMES.length);
    const ports = Object.fromEntries(PORT_NAMES.map((name, index) => [name, free[index]])) as AgentOptions["ports"];
    return new ConsulAgent({ host: "127.0.0.1", ports, flags: ["-dev", ...flags], token });
  }

  /** Resolves once its cluster has a leader. */
  async start(): Promise<this> {
    const { host, ports, flags, launcher = [] } = this.options;
    const portList = Object.entries({ ...ports, serf_wan: -1, grpc: -1 }).map(([name, port]) => `${name} = ${port}`);
    const config = ["disable_update_check = true", "connect { enabled = false }", `ports { ${portList.join(", ")} }`];
    config.push(...(this.options.config ?? []));
    const addresses = [`-bind=${host}`, `-client=${host}`];
    const [program, ...args] = [...launcher, findProgram("consul"), "agent", "-log-level=info", ...addresses, ...flags];
    const child = spawn(program, [...args, ...config.map((line) => `-hcl=${line}`)]);
    this.#child = child;
    for (const output of [child.stdout, child.stderr]) {
      output.on("data", (text) => {
        this.log = (this.log + text).slice(-MAX_LOG_LENGTH);
      });
    }
    const deadline = performance.now() + START_TIMEOUT_MS;
    while (!(await this.leader())) {
      if (child.exitCode !== null || performance.now() > deadline) {
        await this.kill();
        throw new Error(`Consul did not start:\n${this.log}`);
      }
      await pause(50);
    }
    return this;
  }

  /** The leader's host, or nothing if this agent knows of none or does not answer. */
  leader(): Promise<string> {
    return this.api("status/leader").then(
      (address) => address.split(":")[0],
      () => "",
    );
  }

  /** A GET under /v1, or with a body a PUT unless `method` says otherwise. */
  async api(path: string, body?: object, method = "PUT") {
    const response = await fetch(`${this.url}/v1/${path}`, {
      ...(body && { method, body: JSON.stringify(body) }),
      headers: { "x-consul-token": this.options.token ?? "" },
      signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`Consul answered ${path} with ${response.status}: ${text}`);
    return text === "" ? undefined : JSON.parse(text);
  }

  /** Runs a `consul` subcommand against this agent. */
  async command(name: string, ...args: string[]): Promise<void> {
    await promisify(execFile)(findProgram("consul"), [name, `-http-addr=${this.url}`, ...args]);
  }

  signal(signal: "SIGSTOP" | "SIGCONT"): void {
    this.#child.kill(signal);
  }

  async kill(): Promise<void> {
    if (this.#child?.kill("SIGKILL")) await once(this.#child, "exit");
  }
}

/** All are held at once, so that they differ. */
export async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

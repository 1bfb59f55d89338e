import { tmpdir } from "node:os";
import { join } from "node:path";
import type { InstanceStatus, MeshStatus } from "../../src/mesh/mesh-status.js";
import { ConsulAgent } from "../support/consul.js";
import { STATOR, type StatorProcess, spawnGateway, spawnWorker } from "../support/stator-process.js";
import type { Host, Network } from "./network.js";
import { until } from "./until.js";

const CONSUL_PORTS = { http: 8500, dns: -1, server: 8300, serf_lan: 8301 };
const PUBLIC_PORT = 8000;
const MESH_PORT = 7000;
const STATUS_TIMEOUT_MS = 3000;
/** Steps of about 40 ms make answers long enough to be interrupted, and leave CPU for thirteen servers. */
const SIM_SPEEDUP = 0.2;
/** Small enough that cached blocks are evicted all through the run. */
const KV_CACHE_TOKENS = 8192;
const SABOTAGE = new URL("sabotage.mjs", import.meta.url);

export type Process = StatorProcess & { id: string; address: string };

/** A host and the gateway or worker that runs on it now. */
export class Member {
  process: Process;
  /** Every run of it, for their logs. */
  readonly history: Process[] = [];

  constructor(
    readonly host: Host,
    private readonly spawn: (args: string[], options: object) => Promise<Process>,
    private readonly flags: string[],
    private readonly nodeFlags: string[] = [],
  ) {}

  async start(): Promise<void> {
    const command = [...this.host.launcher, process.execPath, ...this.nodeFlags, STATOR];
    this.process = await this.spawn([`--host=${this.host.address}`, "--insecure", ...this.flags], { command });
    this.history.push(this.process);
  }
}

export interface ConsulServer {
  host: Host;
  agent: ConsulAgent;
}

/** Three Consul servers, two gateways and eight workers, each on a host of its own, with the default timeouts. */
export class Cluster {
  readonly consuls: ConsulServer[];
  readonly gateways: Member[];
  readonly workers: Member[];

  constructor(network: Network) {
    const hosts = (role: string, count: number): Host[] =>
      Array.from({ length: count }, (_, index) => network.addHost(`${role}${index}`));
    const consulHosts = hosts("consul", 3);
    this.consuls = consulHosts.map((host) => ({ host, agent: consulOn(host, consulHosts) }));
    const agents = this.consuls.map(({ agent }) => agent.url);

    this.gateways = hosts("gateway", 2).map((host, index) => {
      const ports = [`--port=${PUBLIC_PORT}`, `--mesh-port=${MESH_PORT}`];
      return new Member(host, spawnGateway, [...ports, `--consul=${rotated(agents, index)}`]);
    });
    const meshPorts = this.gateways.map(({ host }) => `${host.address}:${MESH_PORT}`);

    const engine = ["--engine=sim", `--sim-speedup=${SIM_SPEEDUP}`, `--kv-cache-tokens=${KV_CACHE_TOKENS}`];
    this.workers = hosts("worker", 8).map((host, index) => {
      const discovery = index < 4 ? `--consul=${rotated(agents, index)}` : `--join=${rotated(meshPorts, index)}`;
      // A fixed port, so that a restarted worker comes back at the address of its former self.
      return new Member(
        host,
        spawnWorker,
        [...engine, `--mesh-port=${MESH_PORT}`, discovery],
        [`--import=${SABOTAGE}`],
      );
    });
  }

  get members(): Member[] {
    return [...this.gateways, ...this.workers];
  }

  publicAddress({ host }: Member): string {
    return `${host.address}:${PUBLIC_PORT}`;
  }

  /** All at once, so in no order. */
  async start(): Promise<void> {
    await Promise.all([...this.consuls.map(({ agent }) => agent), ...this.members].map((server) => server.start()));
    await this.whole();
  }

  /** Waits until each gateway can use every worker and gateway. */
  whole(): Promise<void> {
    const isWhole = (view: InstanceStatus[]): boolean =>
      this.members.every(({ process }) => view.some(({ id, state }) => id === process.id && state === "ready"));
    return until("each gateway to reach every instance", async () => (await this.views()).every(isWhole), 200);
  }

  /** Waits until `servers` agree that one of them leads. */
  async leaderAmong(servers: readonly ConsulServer[]): Promise<ConsulServer> {
    let leader: ConsulServer | undefined;
    const agreed = async (): Promise<boolean> => {
      const answers = await Promise.all(servers.map(({ agent }) => agent.leader()));
      leader = servers.find(({ host }) => answers.every((answer) => answer === host.address));
      return leader !== undefined;
    };
    await until("Consul to elect a leader", agreed, 200);
    return leader;
  }

  /** What each gateway lists at /v1/mesh. Empty for one that does not answer. */
  views(): Promise<InstanceStatus[][]> {
    const read = async (gateway: Member): Promise<InstanceStatus[]> => {
      const signal = AbortSignal.timeout(STATUS_TIMEOUT_MS);
      const response = await fetch(`http://${this.publicAddress(gateway)}/v1/mesh`, { signal });
      const { gateways, instances } = (await response.json()) as MeshStatus;
      return [...gateways, ...instances];
    };
    return Promise.all(this.gateways.map((gateway) => read(gateway).catch(() => [])));
  }

  /** What still holds work or memory, or does not say. */
  async leftovers(): Promise<string[]> {
    const found: string[] = [];
    for (const view of await this.views()) {
      for (const member of this.members) {
        const status = view.find(({ id }) => id === member.process.id);
        const counts = { activeRequests: status?.activeRequests, ...status?.stats };
        const names = this.gateways.includes(member) ? ["bookings"] : ["usedBlocks", "running", "waiting"];
        for (const name of ["activeRequests", ...names]) {
          if (counts[name] !== 0) found.push(`${member.host.name} has ${name} ${counts[name] ?? "unreported"}`);
        }
      }
      const gone = view.filter(({ id }) => !this.members.some(({ process }) => process.id === id));
      found.push(...gone.map(({ id, state }) => `${id} has ended, but is listed as ${state}`));
    }
    return [...new Set(found)];
  }
}

function consulOn(host: Host, servers: readonly Host[]): ConsulAgent {
  const flags = [
    "-server",
    `-node=${host.name}`,
    `-bootstrap-expect=${servers.length}`,
    `-data-dir=${join(tmpdir(), host.name)}`,
    "-disable-host-node-id",
    ...servers.map(({ address }) => `-retry-join=${address}`),
    "-retry-interval=1s",
    // What Consul recommends for production. Its default, meant for tiny servers, makes elections five times slower.
    "-hcl=performance { raft_multiplier = 1 }",
    // Or a server that was away comes back without a vote for a while, and the next fault takes the quorum.
    "-hcl=autopilot { cleanup_dead_servers = false }",
  ];
  return new ConsulAgent({ host: host.address, ports: CONSUL_PORTS, flags, launcher: host.launcher });
}

/** So that every server is the first choice of some. */
function rotated(list: readonly string[], by: number): string {
  return list.map((_, index) => list[(index + by) % list.length]).join(",");
}

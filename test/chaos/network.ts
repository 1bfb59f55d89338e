import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";

const SUBNET = "10.77.0";
const NAMESPACES = "/run/netns";

function run(command: string[], input?: string): void {
  execFileSync(command[0], command.slice(1), { input });
}

const ip = (words: string): void => run(["ip", ...words.split(" ")]);

/** A network namespace with one address. */
export class Host {
  /** Put it before a command to run that on this host. */
  readonly launcher: string[];

  constructor(
    readonly name: string,
    readonly address: string,
  ) {
    this.launcher = ["nsenter", `--net=${NAMESPACES}/${name}`];
  }

  /** Silently drops all packets to and from `others`, or by default everyone else. Returns the way to heal. */
  cutOff(others?: readonly Host[]): () => void {
    const addresses = others ? `{ ${others.map(({ address }) => address).join(", ")} }` : `${SUBNET}.0/24`;
    const rules = `table ip partition {
      chain incoming { type filter hook input priority 0; iifname eth0 ip saddr ${addresses} drop; }
      chain outgoing { type filter hook output priority 0; oifname eth0 ip daddr ${addresses} drop; }
    }\n`;
    run([...this.launcher, "nft", "-f", "-"], rules);
    return () => run([...this.launcher, "nft", "delete table ip partition"]);
  }
}

/** Hosts on one bridge, with no route anywhere else. This process is on it too. Make it only inside `runIsolated`. */
export class Network {
  #hosts = 0;

  constructor() {
    mkdirSync(NAMESPACES, { recursive: true });
    // Private to this mount namespace, so the hosts' names clash with none and go with it.
    run(["mount", "-t", "tmpfs", "none", NAMESPACES]);
    ip("link set lo up");
    // Left alone, a bridge changes its address as ports are added.
    ip("link add hub address 02:00:00:00:00:01 up type bridge");
    ip(`address add ${SUBNET}.1/24 dev hub`);
  }

  addHost(name: string): Host {
    const host = new Host(name, `${SUBNET}.${10 + this.#hosts++}`);
    ip(`netns add ${name}`);
    ip(`link add to-${name} type veth peer name eth0 netns ${name}`);
    ip(`link set to-${name} master hub up`);
    ip(`-n ${name} address add ${host.address}/24 dev eth0`);
    ip(`-n ${name} link set eth0 up`);
    ip(`-n ${name} link set lo up`);
    return host;
  }
}

import type { ChildProcess } from "node:child_process";
import type { Socket } from "node:net";
import type { Supervisor } from "../supervisor.js";
import { type BusMessage, SiblingBus } from "./sibling-bus.js";

/** Gives a further process its number. */
export const INDEX_VARIABLE = "STATOR_GATEWAY_PROCESS";
/** A process with this many connections still on their way to it is busy or frozen, and misses its turn. */
const MAX_UNSENT_CONNECTIONS = 16;
/** Past this it is told nothing more. Its supervisor is about to replace it. */
const MAX_UNSENT_MESSAGES = 10_000;

/** What the first process and a further one send each other. A `connection` comes with its socket. */
export type ProcessMessage = BusMessage | { kind: "connection" } | { kind: "accepting"; isAccepting: boolean };

interface Further {
  child: ChildProcess;
  isAccepting: boolean;
  unsentConnections: number;
  unsentMessages: number;
}

/** The process of a gateway that has its port. It starts the others, deals connections out, and serves its own share. */
export class FirstProcess {
  readonly siblings = new SiblingBus(0, (message) => this.#relay(message, 0));
  readonly #further = new Map<number, Further>();
  #turn = 0;

  /** Resolves when all have started. `args` are their command. */
  async start(supervisor: Supervisor, count: number, args: string[], variables: NodeJS.ProcessEnv): Promise<void> {
    const runs = Array.from({ length: count - 1 }, (_, at) => {
      const index = at + 1;
      return supervisor.run(args, { ...variables, [INDEX_VARIABLE]: String(index) }, (child) =>
        this.#adopt(index, child),
      );
    });
    // One that is stopped while it starts only ends.
    await Promise.all(runs.map(({ started, ended }) => Promise.race([started, ended])));
  }

  /** False if it is this process's own turn. */
  readonly handOver = (socket: Socket): boolean => {
    const takers = [...this.#further.values()].filter(
      ({ child, isAccepting, unsentConnections }) =>
        isAccepting && child.connected && unsentConnections < MAX_UNSENT_CONNECTIONS,
    );
    const taker = takers[this.#turn++ % (takers.length + 1)];
    if (!taker) return false;
    taker.unsentConnections++;
    taker.child.send({ kind: "connection" } satisfies ProcessMessage, socket, (error) => {
      taker.unsentConnections--;
      if (error) socket.destroy();
    });
    return true;
  };

  #adopt(index: number, child: ChildProcess): void {
    const further = { child, isAccepting: false, unsentConnections: 0, unsentMessages: 0 };
    child.on("message", (message: ProcessMessage) => {
      if (message.kind === "question" || message.kind === "answer") this.#relay(message, index);
      if (message.kind !== "accepting") return;
      further.isAccepting = message.isAccepting;
      this.#further.set(index, further);
      this.#listMembers();
    });
    child.once("close", () => this.#further.delete(index) && this.#listMembers());
  }

  #listMembers(): void {
    this.#relay({ kind: "members", indexes: [0, ...this.#further.keys()] });
  }

  #relay(message: BusMessage, from?: number): void {
    const isFor = (index: number): boolean => (message.kind === "answer" ? index === message.to : index !== from);
    if (isFor(0)) void this.siblings.receive(message);
    for (const [index, further] of this.#further) {
      if (!isFor(index) || further.unsentMessages >= MAX_UNSENT_MESSAGES) continue;
      further.unsentMessages++;
      further.child.send(message, () => further.unsentMessages--);
    }
  }
}

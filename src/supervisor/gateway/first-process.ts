import type { ChildProcess } from "node:child_process";
import type { Socket } from "node:net";
import type { Supervisor } from "../supervisor.js";
import { type BusMessage, SiblingBus } from "./sibling-bus.js";

/** Gives a further process its number, a space, and the instance id of the first. */
export const PROCESS_VARIABLE = "STATOR_GATEWAY_PROCESS";
/** A process with this many connections still on their way to it is busy or frozen, and misses its turn. */
const MAX_UNTAKEN_CONNECTIONS = 16;
/** Past this it is told nothing more. Its supervisor is about to replace it. */
const MAX_UNSENT_MESSAGES = 10_000;

/** What the first process and a further one send each other. A `connection` comes with its socket. */
export type ProcessMessage =
  BusMessage | { kind: "connection" } | { kind: "taken" } | { kind: "accepting"; isAccepting: boolean };

interface FurtherProcesses {
  count: number;
  /** Their command. */
  args: string[];
  variables: NodeJS.ProcessEnv;
  gatewayId: string;
  /** Serves a connection in this process. */
  accept(socket: Socket): void;
}

interface Further {
  child: ChildProcess;
  isAccepting: boolean;
  /** Sent to it, oldest first, and not yet acknowledged. */
  untaken: Socket[];
  unsentMessages: number;
}

/** The process of a gateway that has its port. It starts the others, deals connections out, and serves its own share. */
export class FirstProcess {
  readonly siblings = new SiblingBus(0, (message) => this.#relay(message, 0));
  readonly #further = new Map<number, Further>();
  #turn = 0;

  /** Resolves when all have started. */
  async start(supervisor: Supervisor, { count, args, variables, gatewayId, accept }: FurtherProcesses): Promise<void> {
    const runs = Array.from({ length: count }, (_, at) => {
      const index = at + 1;
      const own = { ...variables, [PROCESS_VARIABLE]: `${index} ${gatewayId}` };
      return supervisor.run(args, own, (child) => this.#adopt(index, child, accept));
    });
    // One that is stopped while it starts only ends.
    await Promise.all(runs.map(({ started, ended }) => Promise.race([started, ended])));
  }

  /** False if it is this process's own turn. */
  readonly handOver = (socket: Socket): boolean => {
    const takers = [...this.#further.values()].filter(
      ({ child, isAccepting, untaken }) => isAccepting && child.connected && untaken.length < MAX_UNTAKEN_CONNECTIONS,
    );
    const taker = takers[this.#turn++ % (takers.length + 1)];
    if (!taker) return false;
    // It stays open here, unread, so that it can still be served if the other process ends first.
    taker.untaken.push(socket);
    taker.child.send({ kind: "connection" } satisfies ProcessMessage, socket, { keepOpen: true }, () => {});
    return true;
  };

  #adopt(index: number, child: ChildProcess, accept: (socket: Socket) => void): void {
    const further: Further = { child, isAccepting: false, untaken: [], unsentMessages: 0 };
    child.on("message", (message: ProcessMessage) => {
      if (message.kind === "taken") further.untaken.shift()?.destroy();
      if (message.kind === "question" || message.kind === "answer") this.#relay(message, index);
      if (message.kind !== "accepting") return;
      further.isAccepting = message.isAccepting;
      this.#further.set(index, further);
      this.#listMembers();
    });
    child.once("close", () => {
      for (const socket of further.untaken.splice(0)) accept(socket);
      if (this.#further.delete(index)) this.#listMembers();
    });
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

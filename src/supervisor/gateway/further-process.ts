import type { Socket } from "node:net";
import { supervised } from "../supervisor.js";
import { PROCESS_VARIABLE, type ProcessMessage } from "./first-process.js";
import { SiblingBus } from "./sibling-bus.js";

/** A process of a gateway that has no port of its own, and serves the connections that the first hands it. */
export class FurtherProcess {
  readonly siblings: SiblingBus;

  /** Undefined unless a gateway's first process started this one. */
  static find(): FurtherProcess | undefined {
    const [index, firstId] = process.env[PROCESS_VARIABLE]?.split(" ") ?? [];
    return supervised.active && firstId ? new FurtherProcess(Number(index), firstId) : undefined;
  }

  private constructor(
    index: number,
    readonly firstId: string,
  ) {
    this.siblings = new SiblingBus(index, send);
  }

  /** Takes connections until `draining` resolves. */
  accept(onConnection: (socket: Socket) => void, draining: Promise<unknown>): void {
    process.on("message", (message: ProcessMessage, socket) => {
      if (message.kind === "connection") send({ kind: "taken" });
      if (message.kind === "connection" && socket) onConnection(socket as Socket);
      if (message.kind === "question" || message.kind === "answer" || message.kind === "members")
        void this.siblings.receive(message);
    });
    send({ kind: "accepting", isAccepting: true });
    void draining.then(() => send({ kind: "accepting", isAccepting: false }));
  }
}

/** It fails only when the first process has ended, and then so does this one. */
function send(message: ProcessMessage): void {
  process.send!(message, () => {});
}

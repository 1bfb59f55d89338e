import { SiblingBus } from "../../src/supervisor/gateway/sibling-bus.js";

/** The processes of one gateway, joined in memory. Messages pass through JSON, as they do between real ones. */
export class MemorySiblings {
  readonly #buses = new Map<number, SiblingBus>();

  /** Starts the process of that number, or ends it and starts another in its place. */
  start(index: number) {
    this.#buses.delete(index);
    this.#listMembers();
    const bus = new SiblingBus(index, (message) => {
      for (const [at, other] of this.#buses)
        if (message.kind === "answer" ? at === message.to : at !== index)
          void other.receive(JSON.parse(JSON.stringify(message)));
    });
    this.#buses.set(index, bus);
    this.#listMembers();
    return bus;
  }

  #listMembers() {
    for (const bus of this.#buses.values()) void bus.receive({ kind: "members", indexes: [...this.#buses.keys()] });
  }
}

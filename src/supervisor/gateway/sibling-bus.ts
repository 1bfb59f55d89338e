import { setAwakeTimeout } from "../../common/awake-timer.js";
import type { Siblings, Topic } from "../../common/siblings.js";

const ANSWER_TIMEOUT_MS = 2000;

/** The first process passes on what the others send: an answer to the one that asked, and all else to everyone. */
export type BusMessage =
  | { kind: "question"; from: number; topic: string; question: unknown; id?: string | undefined }
  | { kind: "answer"; from: number; to: number; id: string; answers: unknown[] }
  | { kind: "members"; indexes: number[] };

interface Asking {
  waitingFor: Set<number>;
  answers: unknown[];
  finish(): void;
}

/** One process's end of the messages among a gateway's processes. It does no I/O. */
export class SiblingBus implements Siblings {
  readonly #topics = new Map<string, (question: never, from: number) => unknown>();
  readonly #asking = new Map<string, Asking>();
  readonly #exitListeners: ((index: number) => void)[] = [];
  #others: number[] = [];
  #nextId = 0;

  constructor(
    readonly index: number,
    private readonly send: (message: BusMessage) => void,
  ) {}

  join<Question, Answer>(
    topic: string,
    answer: (question: Question, from: number) => Answer | Promise<Answer>,
  ): Topic<Question, Answer> {
    this.#topics.set(topic, answer);
    return {
      tell: (question) => this.send({ kind: "question", from: this.index, topic, question }),
      ask: (question) => this.#ask(topic, question) as Promise<Answer[]>,
    };
  }

  onExit(listener: (index: number) => void): void {
    this.#exitListeners.push(listener);
  }

  async receive(message: BusMessage): Promise<void> {
    if (message.kind === "members") return this.#setMembers(message.indexes);
    if (message.kind === "answer") {
      this.#asking.get(message.id)?.answers.push(...message.answers);
      return this.#heard(message.id, message.from);
    }
    const { topic, question, from, id } = message;
    const answer = this.#topics.get(topic);
    const answers = answer ? [await answer(question as never, from)] : [];
    if (id !== undefined) this.send({ kind: "answer", from: this.index, to: from, id, answers });
  }

  #ask(topic: string, question: unknown): Promise<unknown[]> {
    if (this.#others.length === 0) return Promise.resolve([]);
    // A restarted process has the same number, and must not get the answers to the last one's questions.
    const id = `${process.pid}.${this.#nextId++}`;
    return new Promise((resolve) => {
      const answers: unknown[] = [];
      const finish = (): void => {
        timer.clear();
        this.#asking.delete(id);
        resolve(answers);
      };
      const timer = setAwakeTimeout(finish, ANSWER_TIMEOUT_MS);
      this.#asking.set(id, { waitingFor: new Set(this.#others), answers, finish });
      this.send({ kind: "question", from: this.index, topic, question, id });
    });
  }

  #heard(id: string, from: number): void {
    const asking = this.#asking.get(id);
    if (asking?.waitingFor.delete(from) && asking.waitingFor.size === 0) asking.finish();
  }

  #setMembers(indexes: readonly number[]): void {
    const gone = this.#others.filter((index) => !indexes.includes(index));
    this.#others = indexes.filter((index) => index !== this.index);
    for (const index of gone) {
      for (const id of this.#asking.keys()) this.#heard(id, index);
      for (const listener of this.#exitListeners) listener(index);
    }
  }
}

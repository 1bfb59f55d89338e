/** What one process of a gateway says to the others, or asks them. Both must survive JSON. */
export interface Topic<Question, Answer> {
  /** Does not wait. */
  tell(question: Question): void;
  /** Gives the answers that come in time. It never rejects. */
  ask(question: Question): Promise<Answer[]>;
}

/** The other processes of a gateway that has several. They share what a client expects one port to know. */
export interface Siblings {
  /** This process's own number, from 0. */
  readonly index: number;
  /** Each process joins a topic once, and answers the others with `answer`. */
  join<Question, Answer>(
    name: string,
    answer: (question: Question, from: number) => Answer | Promise<Answer>,
  ): Topic<Question, Answer>;
  /** Hears the number of each process that ends. */
  onExit(listener: (index: number) => void): void;
}

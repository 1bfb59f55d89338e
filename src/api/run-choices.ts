import { onAbort } from "../common/abort.js";
import { Mailbox } from "../common/mailbox.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { AnswerContext, GenerateHandler, OutputInit } from "../rpc/generate/types.js";

/** `choice` is the index of its start. It is absent if there is only one, which saves a copy of every output. */
export type ChoiceOutput = OutputInit & { choice?: number };

/** The failure of one of several choices, as `cause`. */
export class ChoiceFailed extends Error {
  constructor(
    readonly choice: number,
    cause: unknown,
  ) {
    super(`choice ${choice} failed`, { cause });
  }
}

const ENDED = new StatorError(Code.Canceled, "another choice of the request failed");

/** Runs the starts at once, and ends them all with the first to fail. It reads one output of each ahead, at most. */
export function runChoices(
  generate: GenerateHandler,
  starts: readonly Start[],
  context: AnswerContext,
): AsyncIterable<ChoiceOutput> {
  return starts.length === 1 ? generate(starts[0]!, context) : interleave(generate, starts, context);
}

async function* interleave(
  generate: GenerateHandler,
  starts: readonly Start[],
  { signal, caller }: AnswerContext,
): AsyncGenerator<ChoiceOutput> {
  const choices = { isAdmitted: false };
  const runs = starts.map((start, choice) => {
    const controller = new AbortController();
    const context = {
      signal: controller.signal,
      caller,
      choices,
      sharesPrompt: start.input === starts[choice - 1]?.input,
    };
    return { controller, outputs: generate(start, context)[Symbol.asyncIterator]() };
  });
  const abort = (reason: unknown): void => {
    for (const { controller } of runs) controller.abort(reason);
  };
  const stopListening = onAbort(signal, () => abort(signal.reason));
  const arrivals = new Mailbox<[number, IteratorResult<OutputInit>]>();
  const pull = (choice: number): void =>
    void runs[choice]!.outputs.next().then(
      (result) => arrivals.push([choice, result]),
      (error) => {
        arrivals.close(new ChoiceFailed(choice, error));
        // The other choices of a request that is refused were not left by their client.
        abort(error instanceof StatorError && error.code === Code.ResourceExhausted ? error : ENDED);
      },
    );
  try {
    let open = runs.length;
    for (const choice of runs.keys()) pull(choice);
    for await (const [choice, { done, value }] of arrivals) {
      if (!done) {
        yield { ...value, choice };
        pull(choice);
      } else if (--open === 0) return;
    }
  } finally {
    stopListening();
    abort(ENDED);
    // A generator that is paused at a `yield` does not see its signal, so it must be ended by hand.
    for (const { outputs } of runs) outputs.return?.().catch(() => undefined);
  }
}

import { ErrorCode, FinishReason } from "../../gen/stator/v1/generate_pb.js";
import { BASICS, type Rule, rule } from "../rule.js";
import { Breach, demand, Skip } from "../verdict.js";

/** An answer that is over this soon after its first output may have ended before the next command arrived. */
const RACE_MS = 250;

/** How requests share a stream. */
export const SHARING_RULES: Rule[] = [
  rule("multiplexing", BASICS, async (trial) => {
    const stream = trial.open();
    const long = stream.start(trial.longRequest());
    const short = stream.start(trial.request({ maxTokens: 1 }));
    const expected = "a short request to be answered while a long one runs";
    await stream.until(() => short.outputs.length > 0 || long.last, expected);
    if (long.last) {
      if (long.streamedMs < RACE_MS) throw new Skip("the long answer ended too soon to tell");
      throw new Breach(expected, `nothing for it until the long one had ${long}`);
    }
    await stream.finished(short, expected);
    stream.cancel(long.id);
  }),
  rule("cancel", BASICS, async (trial) => {
    // Before the first output and after it, which are often different paths in a worker.
    const outcomes = [];
    for (const outputsFirst of [0, 1]) {
      const stream = trial.open();
      const long = stream.start(trial.longRequest());
      await stream.until(() => long.outputs.length >= outputsFirst, "a first output");
      stream.cancel(long.id);
      const expected = "the error CANCELED after a cancel";
      await stream.ended(long, expected);
      const ranItsCourse = trial.subject.takesText ? long.reason : long.reason === FinishReason.LENGTH;
      const wasCancelled = long.errorCode === ErrorCode.CANCELED;
      demand(wasCancelled || (ranItsCourse && long.streamedMs < RACE_MS), expected, `${long}`);
      outcomes.push(wasCancelled);
      await stream.finished(stream.start(trial.request()), "the stream to take a request after a cancel");
    }
    if (!outcomes.includes(true)) throw new Skip("the answer ended too soon to be cancelled");
  }),
  rule("cancel-unknown", BASICS, async (trial) => {
    const stream = trial.open();
    stream.cancel("never-started");
    const expected = "a cancel of an id that is not open to be ignored";
    await stream.finished(stream.start(trial.request()), expected);
    demand(stream.strays.outputs.length === 0, expected, `${stream.strays}`);
  }),
  rule("error-isolation", BASICS, async (trial) => {
    const stream = trial.open();
    const before = stream.start(trial.request({ maxTokens: 8 }));
    const bad = stream.start(trial.request({ input: { case: undefined } }));
    await stream.ended(bad, "a last output, on a stream that stays open, for a request without a prompt");
    const expected = "the other requests of a stream to outlive a bad one";
    await stream.finished(before, expected);
    await stream.finished(stream.start(trial.request()), expected);
  }),
];

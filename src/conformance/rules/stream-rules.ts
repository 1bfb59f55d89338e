import { create } from "@bufbuild/protobuf";
import { quote } from "../../common/stator-error.js";
import { GenerateService, StartSchema } from "../../gen/stator/v1/generate_pb.js";
import { describeEnding } from "../probe-stream.js";
import { Reply } from "../reply.js";
import { BASICS, type Rule, rule } from "../rule.js";
import { enlarged, LARGE_MESSAGE_BYTES, skipIfUnserved, type Trial } from "../trial.js";
import { demand, Skip } from "../verdict.js";

const MAX_OUTPUTS = 10_000;

export const STREAM_RULES: Rule[] = [
  rule("answer", [], async (trial) => {
    const { subject } = trial;
    let reply = await askLeniently(trial);
    if (!subject.card && reply.tokens.length === 0) {
      subject.takesText = true;
      const toTokens = reply;
      reply = await askLeniently(trial);
      demand(reply.reason, "an answer to token ids or to a chat", `${toTokens} for ids, and ${reply} for a chat`);
    }
    const hasContent = subject.takesText
      ? reply.outputs.some(({ text, reasoning }) => text || reasoning)
      : reply.tokens.length > 0;
    demand(hasContent && reply.reason, `${subject.takesText ? "text" : "token ids"} and then a finish`, `${reply}`);
  }),
  rule("request-ids", ["answer"], async (trial) => {
    const stream = trial.open();
    for (const id of ["0", "é-".repeat(64)]) {
      const reply = stream.start(trial.request(), id);
      await stream.until(() => reply.last || stream.strays.outputs.length > 0, "a last output", reply);
      const stray = stream.strays.outputs[0];
      demand(!stray, `the id ${quote(id)} on every output`, `an output with the id ${quote(stray?.requestId)}`);
    }
  }),
  rule("half-close", BASICS, async (trial) => {
    const stream = trial.open();
    const reply = stream.start(trial.request({ maxTokens: 4 }));
    stream.halfClose();
    await stream.finished(reply, "the whole answer after a half-close");
    const expected = "the stream to end with the status OK after its last request";
    await stream.until(() => stream.ending, expected);
    demand(stream.ending === "OK", expected, describeEnding(stream.ending!));
  }),
  rule("large-messages", BASICS, async (trial) => {
    const { takesText, card } = trial.subject;
    if (!takesText && !card?.media.length) throw new Skip("only for a worker that takes text or media");
    const start = enlarged(create(StartSchema, trial.request()));
    const stream = trial.open();
    await stream.finished(stream.start(start), `an answer to a message of ${LARGE_MESSAGE_BYTES} bytes`);
  }),
  rule("generate-one", ["answer"], async (trial) => {
    const { subject, signal } = trial;
    const reply = new Reply("");
    const responses = subject.channel.client(GenerateService).generateOne({ start: trial.request() }, { signal });
    const read = async (): Promise<void> => {
      for await (const { output } of responses) {
        if (output) reply.add(output);
        if (reply.last || reply.outputs.length > MAX_OUTPUTS) return;
      }
    };
    await read().catch(skipIfUnserved("GenerateOne"));
    demand(reply.reason, "an answer that ends with a finish", `${reply}`);
  }),
];

/** It comes last, since it judges the streams of all the other rules too. */
export const LAST_OUTPUT_RULE: Rule = rule("last-output", BASICS, async (trial) => {
  const stream = trial.open();
  await stream.finished(stream.start(trial.request()));
  // Whatever trails the first answer comes before the end of the second.
  await stream.finished(stream.start(trial.request()));
  const { badEnd } = trial.subject;
  demand(!badEnd, "one last output, with a finish or an error, and nothing after it", badEnd!);
});

/** Takes an answer under any request id, since the `request-ids` rule checks those. */
async function askLeniently(trial: Trial): Promise<Reply> {
  const stream = trial.open();
  const reply = stream.start(trial.request());
  await stream.until(() => reply.last ?? stream.strays.last, "an answer while the stream stays open", reply);
  if (!reply.last) for (const output of stream.strays.outputs) reply.add(output);
  return reply;
}

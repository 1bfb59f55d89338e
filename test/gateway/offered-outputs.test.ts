import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { counting, MemoryMesh } from "../support/memory-mesh.js";
import { collect, textInput } from "../support/requests.js";

const summaryOf = (outputs) => ({
  text: outputs.map(({ text }) => text).join(""),
  tokens: outputs.flatMap(({ tokenIds }) => tokenIds),
  finishes: outputs.flatMap(({ finish }, at) => (finish ? [[finish, outputs.length - at]] : [])),
});

test("an answer is the same whichever outputs its reader takes at once, through stop strings and a hand-over", async () => {
  const mesh = new MemoryMesh();
  onTestFinished(() => mesh.close());
  let leavesAt: number | undefined;
  const handler = counting(64, (made) => {
    if (made !== leavesAt) return;
    leavesAt = undefined;
    throw new StatorError(Code.Unavailable, "leaving");
  });
  await Promise.all([mesh.worker(handler), mesh.worker(handler)]);
  const { gateway } = await mesh.gateway();
  const { signal } = new AbortController();
  const run = (fields, offer = undefined) =>
    gateway.generate(create(StartSchema, { input: textInput("Hi"), maxTokens: 20, ...fields }), { signal, offer });
  const { text } = summaryOf(await collect(run({})));
  let taken = 0;

  const choices = [fc.infiniteStream(fc.boolean()), fc.option(fc.nat(17)), fc.nat(30)];
  await fc.assert(
    fc.asyncProperty(...choices, async (takes, stopAt, leaving) => {
      const fields = { stop: stopAt === null ? [] : [text.slice(stopAt, stopAt + 3)] };
      leavesAt = undefined;
      const expected = summaryOf(await collect(run(fields)));
      leavesAt = leaving;
      const outputs = [];
      const offer = (output) => takes.next().value && outputs.push(output) > 0 && ++taken > 0;
      for await (const output of run(fields, offer)) outputs.push(output);
      expect(summaryOf(outputs)).toEqual(expected);
      expect(gateway.monitor.recent.at(-1)).toMatchObject({ outcome: "ok", outputTokens: expected.tokens.length });
    }),
    { numRuns: 60 },
  );
  expect(taken).toBeGreaterThan(100);
});

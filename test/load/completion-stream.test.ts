import fc from "fast-check";
import { expect, test } from "vitest";
import { CompletionStream, MAX_EVENT_LENGTH } from "../../src/load/targets/completion-stream.js";
import { MAX_ANSWER_LENGTH, RequestFailure } from "../../src/load/targets/target.js";
import { DONE, event, piece, usage } from "./support/scripted-server.js";
import { chunkSizes, splitBytes } from "./support/split-bytes.js";

/** Each chunk arrives at the time of its index. */
function read(chunks: (string | Buffer)[]) {
  const stream = new CompletionStream();
  for (const [time, chunk] of chunks.entries()) stream.push(Buffer.from(chunk), time);
  return stream.end();
}

const delta = (fields: object) => event({ choices: [{ delta: fields }] });

test("any legal framing, cut anywhere, gives the same answer", () => {
  const framing = fc.record({
    lineEnd: fc.constantFrom("\n", "\r\n", "\r"),
    field: fc.constantFrom("data:", "data: "),
    extra: fc.constantFrom("", ": keep-alive\n", ":\n\n", "id: 7\n", "event: message\n", "retry: 5\n", "odd: 1\n"),
    mark: fc.constantFrom("", "\uFEFF"),
    indent: fc.constantFrom(0, 1),
  });
  const texts = fc.array(fc.string({ unit: "binary", minLength: 1 }), { minLength: 1 });
  fc.assert(
    fc.property(texts, framing, chunkSizes, (pieces, { lineEnd, field, extra, mark, indent }, sizes) => {
      const chunks = pieces.map((content) => JSON.stringify({ choices: [{ delta: { content } }] }, null, indent));
      const events = chunks.map((json) => `${extra}${field}${json.replaceAll("\n", `\n${field}`)}\n\n`);
      const body = (mark + events.join("") + usage(9, 3, 2) + DONE).replaceAll("\n", lineEnd);
      const answer = read(splitBytes(Buffer.from(body), sizes));
      expect(answer.text).toBe(pieces.join(""));
      expect(answer.arrivals).toHaveLength(pieces.length);
      expect(answer.usage).toEqual({ promptTokens: 9, outputTokens: 3, cachedTokens: 2 });
    }),
  );
});

test("events of any shape give an answer or a counted failure", () => {
  const odd = fc.jsonValue({ maxDepth: 2 });
  const shapes = fc.oneof(odd, fc.record({ choices: fc.oneof(odd, fc.array(fc.record({ delta: odd }))), usage: odd }));
  fc.assert(
    fc.property(fc.array(fc.oneof(shapes.map(event), fc.string())), (events) => {
      try {
        expect(read([...events, DONE]).arrivals).not.toHaveLength(0);
      } catch (error) {
        expect(error).toBeInstanceOf(RequestFailure);
      }
    }),
  );
});

test("the first token is the first text or thought, not the chunk with the role", () => {
  const chunks = [
    delta({ role: "assistant", content: "" }),
    delta({ reasoning_content: "hm" }),
    delta({ content: "a" }),
  ];
  expect(read([...chunks, usage(1, 2), DONE])).toMatchObject({ text: "a", arrivals: [1, 2] });
});

test("a finish reason will do for [DONE], and the last blank line may be missing", () => {
  expect(read([piece("a"), 'data: {"choices":[{"text":"b","finish_reason":"stop"}]}']).text).toBe("ab");
});

test("an answer without text arrives when it ends", () => {
  expect(read([delta({ role: "assistant" }), DONE]).arrivals).toEqual([1]);
});

test.each([
  ["cut short", "neither a finish_reason nor [DONE]", () => [piece("a")]],
  ["error event", "out of memory", () => [event({ error: { message: "out of memory" } })]],
  ["error event", "overloaded", () => ["event: error\ndata: overloaded\n\n"]],
  ["bad response", 'must be JSON, got "{oops"', () => ["data: {oops\n\n"]],
  ["bad response", `event is longer than ${MAX_EVENT_LENGTH}`, () => [`data: ${"x".repeat(MAX_EVENT_LENGTH)}`]],
  ["bad response", `answer is longer than ${MAX_ANSWER_LENGTH}`, () => Array(17).fill(piece("x".repeat(2 ** 20)))],
])("fails as %s: %s", (kind, message, chunks) => {
  expect(() => read(chunks())).toThrow(expect.objectContaining({ kind, message: expect.stringContaining(message) }));
});

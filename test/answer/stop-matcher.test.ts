import fc from "fast-check";
import { expect, test } from "vitest";
import { StopMatcher } from "../../src/answer/stop-matcher.js";

interface Outcome {
  text: string;
  matched: string | undefined;
}

function run(stops: readonly string[], chunks: readonly string[]): Outcome {
  const matcher = new StopMatcher(stops);
  const text = chunks.map((chunk) => matcher.push(chunk)).join("") + matcher.flush();
  return { text, matched: matcher.matched };
}

/** Grows the text a unit at a time until it ends with a stop. */
function oracle(stops: readonly string[], text: string): Outcome {
  for (let end = 1; end <= text.length; end++) {
    const [matched] = stops.filter((stop) => text.slice(0, end).endsWith(stop)).sort((a, b) => b.length - a.length);
    if (matched) return { text: text.slice(0, end - matched.length), matched };
  }
  return { text, matched: undefined };
}

function cut(text: string, offsets: readonly number[]): string[] {
  const ends = [...offsets.map((offset) => offset % (text.length + 1)).sort((a, b) => a - b), text.length];
  return ends.map((end, index) => text.slice(ends[index - 1] ?? 0, end));
}

// Few letters, so that stops overlap each other and themselves. The two emoji share their first surrogate.
const unit = fc.constantFrom("a", "a", "b", "😀", "😁");
const anyStops = fc.array(fc.string({ unit, minLength: 1, maxLength: 6 }), { maxLength: 4 });
const anyChunks = fc
  .tuple(fc.string({ unit, maxLength: 30, size: "max" }), fc.array(fc.nat()))
  .map(([text, offsets]) => cut(text, offsets));

test("streams no part of a stop string, wherever it is split", () => {
  const text = "Sure.\nUser: more";
  for (let first = 0; first <= text.length; first++) {
    for (let second = first; second <= text.length; second++) {
      expect(run(["\nUser:"], cut(text, [first, second]))).toEqual({ text: "Sure.", matched: "\nUser:" });
    }
  }
});

test("releases a near miss once it fails, or at the end", () => {
  const matcher = new StopMatcher(["STOP"]);
  expect(["a ST", "O", "RM S", "TO"].map((chunk) => matcher.push(chunk))).toEqual(["a ", "", "STORM ", ""]);
  expect([matcher.flush(), matcher.flush(), matcher.matched]).toEqual(["STO", "", undefined]);
});

test.each([
  ["the earliest match wins, not the first listed", ["re", "he"], "there", "t", "he"],
  ["a stop inside a longer one is completed first", ["abcd", "bc"], "abcd", "a", "bc"],
  ["of two that end together, the longer wins", ["c", "abc"], "xabc", "x", "abc"],
  ["a stop may begin inside its own near miss", ["aabaac"], "aabaabaac", "aab", "aabaac"],
  ["an empty stop is ignored", [""], "text", "text", undefined],
  ["half a surrogate pair matches nothing", ["\ud83d", "\ude00"], "a😀", "a😀", undefined],
])("%s", (_, stops, output, text, matched) => {
  expect(run(stops, [output])).toEqual({ text, matched });
  expect(run(stops, output.split(""))).toEqual({ text, matched });
});

test("any chunking agrees with a naive search", () => {
  fc.assert(
    fc.property(anyStops, anyChunks, (stops, chunks) => {
      expect(run(stops, chunks)).toEqual(oracle(stops, chunks.join("")));
    }),
    { numRuns: 3000 },
  );
});

test("holds back exactly what could begin a stop, or half a surrogate pair", () => {
  fc.assert(
    fc.property(anyStops, anyChunks, (stops, chunks) => {
      const matcher = new StopMatcher(stops);
      const undecided = (end: string): boolean =>
        end === "" || end === "\ud83d" || stops.some((stop) => stop.startsWith(end));
      let pushed = "";
      let streamed = "";
      for (const chunk of chunks) {
        pushed += chunk;
        streamed += matcher.push(chunk);
        expect(streamed).not.toMatch(/\p{Surrogate}/u);
        if (matcher.matched !== undefined) return;
        let safe = 0;
        while (!undecided(pushed.slice(safe))) safe++;
        expect(streamed).toBe(pushed.slice(0, safe));
      }
    }),
    { numRuns: 1000 },
  );
});

// Searching or copying the held text on each push would take some 10^10 steps here.
test("follows a long stop that nearly matches all the time", () => {
  const stop = `${"a".repeat(100_000)}b`;
  const chunks = [..."a".repeat(300_000), "b"];
  expect(run([stop], chunks)).toEqual({ text: "a".repeat(200_000), matched: stop });
});

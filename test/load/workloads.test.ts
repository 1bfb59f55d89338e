import { describe, expect, test } from "vitest";
import {
  type LoadRequest,
  mooncakeTokenizer,
  mooncakeWorkload,
  multiTurnWorkload,
  sharedPrefixWorkload,
  type Workload,
} from "../../src/load/index.js";
import { startOffsets } from "../../src/load/pacing.js";
import { groupOrder } from "../../src/load/workloads/shared-prefix.js";

const firstRequests = ({ sessions }: Workload) => sessions.map((session) => session.requests().next().value);
const promptsOf = (workload: Workload) => firstRequests(workload).map(({ prompt }) => prompt);
const distinct = (items: unknown[]) => new Set(items.map(String)).size;
const mean = (values: number[]) => values.reduce((sum, value) => sum + value) / values.length;

describe("shared-prefix", () => {
  const shape = { requests: 40, groups: 4, prefixLength: 30, suffixLength: 10 };

  test("has exact lengths, a prefix for each group and a suffix for each request, within the range", () => {
    const prompts = promptsOf(sharedPrefixWorkload({ ...shape, minTokenId: 5, maxTokenId: 14 })).map(({ ids }) => ids);
    expect(prompts.map(({ length }) => length)).toEqual(Array(40).fill(40));
    expect(distinct(prompts.map((ids) => ids.slice(0, 30)))).toBe(4);
    expect(distinct(prompts.map((ids) => ids.slice(30)))).toBe(40);
    expect(new Set(prompts.flat())).toEqual(new Set([5, 6, 7, 8, 9, 10, 11, 12, 13, 14]));
  });

  test("depends on the seed alone", () => {
    const prompts = (seed: number) => promptsOf(sharedPrefixWorkload({ ...shape, seed }));
    expect(prompts(1)).toEqual(prompts(1));
    expect(distinct([...prompts(1), ...prompts(2)].map(({ ids }) => ids.slice(0, 30)))).toBe(8);
  });

  test("as text has a word for each token", () => {
    const prompts = promptsOf(sharedPrefixWorkload({ ...shape, prompt: "text" })).map(({ text }) => text.split(" "));
    expect(prompts.map(({ length }) => length)).toEqual(Array(40).fill(40));
    expect(distinct(prompts.map((words) => words.slice(0, 30)))).toBe(4);
  });

  test("opens with every group, gives them equal shares, and does not line up with round-robin", () => {
    const order = groupOrder(200, 4, 0);
    expect(distinct(order.slice(0, 4))).toBe(4);
    expect([0, 1, 2, 3].map((group) => order.filter((other) => other === group).length)).toEqual([50, 50, 50, 50]);
    expect(distinct(order.map((group, index) => [group, index % 4]))).toBe(16);
  });
});

describe("multi-turn", () => {
  const reply = { text: " the reply", tokenIds: [1, 2], outputTokens: 2 };
  function twoTurns(options: object): LoadRequest[] {
    const requests = multiTurnWorkload({ prefixLength: 6, suffixLength: 3, ...options }).sessions[0].requests();
    return [requests.next().value, requests.next(reply).value];
  }

  test("a turn is the one before, its reply, and something new", () => {
    const [chat, nextChat] = twoTurns({}).map(({ prompt }) => prompt.messages);
    expect(chat.map(({ role }) => role)).toEqual(["system", "user"]);
    expect(nextChat).toEqual([
      ...chat,
      { role: "assistant", content: reply.text },
      expect.not.objectContaining(chat[1]),
    ]);
    const [text, nextText] = twoTurns({ prompt: "text" }).map(({ prompt }) => prompt.text);
    expect(nextText).toMatch(new RegExp(`^${text} the reply( \\w+){3}$`));
    const [first, second] = twoTurns({ prompt: "tokens" });
    expect(second.prompt.ids.slice(0, -3)).toEqual([...first.prompt.ids, 1, 2]);
    expect([first.promptTokens, second.promptTokens]).toEqual([9, 14]);
  });

  test("has no system message without a prefix", () => {
    expect(twoTurns({ prefixLength: 0 })[0].prompt.messages).toMatchObject([{ role: "user" }]);
  });

  test("think times have the given mean, and the first turn has none", () => {
    const [session] = multiTurnWorkload({ turns: 1000, suffixLength: 1, thinkTimeMs: 50, prompt: "text" }).sessions;
    const requests = session.requests();
    const [first, ...rest] = Array.from({ length: 1000 }, () => requests.next(reply).value.thinkMs);
    expect(first).toBe(0);
    expect(mean(rest)).toBeCloseTo(50, -1);
  });
});

describe("mooncake", () => {
  const records = [
    { timestampMs: 1000, inputLength: 1024, outputLength: 0, hashIds: [7, 8] },
    { timestampMs: 1500, inputLength: 600, outputLength: 90, hashIds: [7, 9] },
    { timestampMs: 3000, inputLength: 515, outputLength: 5, hashIds: [7, 8] },
  ];
  const trace = { blockSize: 512, records };

  test.each([
    [1, [1024, 600, 515]],
    [8, [128, 75, 65]],
  ])("equal ids give equal tokens, shrunk by %i", (shrink, lengths) => {
    const [a, b, c] = records.map(mooncakeTokenizer(trace, { shrink }));
    expect([a.length, b.length, c.length]).toEqual(lengths);
    expect(b.findIndex((id, index) => id !== a[index])).toBe(512 / shrink);
    expect(a.slice(0, c.length)).toEqual(c);
    expect(promptsOf(mooncakeWorkload(trace, { shrink })).map(({ ids }) => ids)).toEqual([a, b, c]);
  });

  test("starts at once, keeps the trace's pace, and bounds the answers", () => {
    const workload = mooncakeWorkload(trace, { speedup: 10, maxOutputLength: 20 });
    expect(startOffsets(workload.sessions, { loop: "trace" })).toEqual([0, 50, 200]);
    expect(firstRequests(workload).map(({ maxTokens }) => maxTokens)).toEqual([1, 20, 5]);
  });
});

test("Poisson arrivals have exponential gaps", () => {
  const { sessions } = sharedPrefixWorkload({ requests: 20_000 });
  const offsets = startOffsets(sessions, { loop: "poisson", rate: 100, seed: 3 });
  const gaps = offsets.slice(1).map((offset, index) => offset - offsets[index]);
  expect(mean(gaps)).toBeCloseTo(10, 0);
  expect(mean(gaps.map((gap) => Number(gap > 10)))).toBeCloseTo(1 / Math.E, 1);
});

test.each([
  ["groups must be at least 1, got 0", () => sharedPrefixWorkload({ groups: 0 })],
  ['"prefixLenght"', () => sharedPrefixWorkload({ prefixLenght: 5 })],
  ["the highest token id must be more than the lowest, 1000, got 500", () => sharedPrefixWorkload({ maxTokenId: 500 })],
  ["times turns must be at most 1000000, got 2000000", () => multiTurnWorkload({ conversations: 500_000 })],
  [
    "shrink must divide the trace's block size of 512, got 3",
    () => mooncakeTokenizer({ blockSize: 512 }, { shrink: 3 }),
  ],
])("refuses: %s", (message, build) => {
  expect(build).toThrow(message);
});

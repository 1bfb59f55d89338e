import { isDeepStrictEqual } from "node:util";
import { FinishReason, type Output, type StartInit } from "../../src/index.js";
import type { Answer, Oracle, Question } from "./oracle.js";
import { Random } from "./random.js";

const SHARED_PREFIXES = 16;
const WORDS = "rotor stator winding flux torque brush field pole coil shaft 전동기 ⚡".split(" ");

export interface Case {
  start: StartInit;
  promptTokens: number;
  expected: Answer;
}

/** The request numbered `index`: greedy or seeded, text or tokens, with stop strings or without. */
export async function makeCase(oracle: Oracle, runSeed: number, index: number): Promise<Case> {
  const random = new Random(`${runSeed} request ${index}`);
  const words = (from: Random, count: number): string[] => Array.from({ length: count }, () => from.pick(WORDS));
  // Prompts share their openings, so that answers also depend on the prefix cache.
  const prefix = words(new Random(`${runSeed} prefix ${random.integer(1, SHARED_PREFIXES)}`), 24);
  const text = [...prefix, index, ...words(random, random.integer(0, 24))].join(" ");
  const question: Question = {
    prompt: await oracle.encode(text),
    maxTokens: random.integer(8, 96),
    seed: random.pick([undefined, random.integer(1, 2 ** 31 - 1)]),
    stop: [],
  };
  if (random.integer(1, 3) === 1) question.stop = stopsIn(oracle.answer(question).text, random);
  const { prompt, maxTokens, seed, stop } = question;
  const start: StartInit = {
    requestId: `request-${index}`,
    input: random.pick<StartInit["input"]>([
      { case: "text", value: text },
      { case: "tokens", value: { ids: prompt } },
    ]),
    maxTokens,
    stop,
    sampling: seed === undefined ? { temperature: 0 } : { temperature: 1, seed: BigInt(seed) },
  };
  return { start, promptTokens: prompt.length, expected: oracle.answer(question) };
}

/** A stop and a near miss, both several tokens long, so that text is often being held back when a fault strikes. */
function stopsIn(text: string, random: Random): string[] {
  const letters = [...text];
  const pieceAt = (at: number): string => letters.slice(at, at + random.integer(8, 40)).join("");
  const middle = letters.length >> 1;
  return [`${pieceAt(random.integer(0, middle))}\u0001`, pieceAt(random.integer(middle, letters.length - 1))];
}

/** How the outputs differ from what they must be, if they do. */
export function findMistake({ expected, promptTokens }: Case, outputs: readonly Output[]): string | undefined {
  const { reason, stopString, usage } = outputs.at(-1)?.finish ?? {};
  const comparisons = {
    tokens: [outputs.flatMap(({ tokenIds }) => tokenIds), expected.tokens],
    text: [outputs.map(({ text }) => text).join(""), expected.text],
    finishes: [outputs.filter(({ finish }) => finish).length, 1],
    reason: [reason, expected.stopString ? FinishReason.STOP : FinishReason.LENGTH],
    "stop string": [stopString, expected.stopString],
    usage: [
      [usage?.promptTokens, usage?.completionTokens, usage?.cachedTokens],
      [promptTokens, expected.tokens.length, outputs[0]?.cachedTokens],
    ],
  };
  for (const [name, [got, wanted]] of Object.entries(comparisons)) {
    if (!isDeepStrictEqual(got, wanted)) return `${name}: got ${JSON.stringify(got)}, not ${JSON.stringify(wanted)}`;
  }
  return undefined;
}

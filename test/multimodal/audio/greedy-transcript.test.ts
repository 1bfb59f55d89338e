import { describe, expect, it } from "vitest";
import { greedyTranscript } from "../../../src/multimodal/audio/greedy-transcript.js";
import type { TranscriptionRules } from "../../../src/multimodal/audio/transcription-rules.js";

const [END, START, ENGLISH, SPANISH, TASK, TIMESTAMP] = [10, 11, 12, 13, 14, 15];
const RULES: TranscriptionRules = {
  start: START,
  languages: { en: ENGLISH, es: SPANISH },
  task: [TASK],
  end: END,
  suppressed: [1],
  suppressedFirst: [2, END],
};

/** `preferences` has the tokens that the decoder favours at each step, best first. The last step's repeat. */
async function transcribe(preferences: number[][], rules = RULES, hints = {}) {
  const fed: number[] = [];
  const step = async (token: number): Promise<Float32Array> => {
    const logits = new Float32Array(16);
    for (const [rank, id] of (preferences[fed.length] ?? preferences.at(-1)!).entries()) logits[id] = 10 - rank;
    fed.push(token);
    return logits;
  };
  const { tokenIds: text, language } = await greedyTranscript(async () => step, rules, 8, hints);
  return { text, language, fed };
}

describe("greedyTranscript", () => {
  it("prompts with the likeliest language, and gives only text", async () => {
    const { text, fed } = await transcribe([[5, SPANISH, ENGLISH], [], [7], [TIMESTAMP], [END]]);
    expect(fed).toEqual([START, SPANISH, TASK, 7, TIMESTAMP]);
    expect(text).toEqual([7]);
  });

  it("takes the language that it is given over the likeliest", async () => {
    const heard = await transcribe([[SPANISH], [], [7], [END]], RULES, { language: "en" });
    expect(heard).toEqual({ fed: [START, ENGLISH, TASK, 7], text: [7], language: "en" });
  });

  it("tells the language without the context, which then counts against the length", async () => {
    const heard = await transcribe([[SPANISH], [7]], RULES, { context: [3, 4] });
    expect(heard).toEqual({ fed: [START, 3, 4, START, SPANISH, TASK, 7, 7, 7], text: [7, 7, 7], language: "es" });
  });

  it("names no language to a checkpoint that has none", async () => {
    const { fed } = await transcribe([[SPANISH], [7], [END]], { ...RULES, languages: {} });
    expect(fed).toEqual([START, TASK, 7]);
  });

  it("suppresses some tokens always and others only at first", async () => {
    expect((await transcribe([[], [], [1, 2, END, 3], [1, 2], [1, END]])).text).toEqual([3, 2]);
  });

  it("stops at the context length", async () => {
    expect((await transcribe([[7]])).text).toEqual([7, 7, 7, 7, 7]);
  });
});

import type { LoadRequest, Reply, Workload } from "../../src/load/index.js";

export interface ProseChats {
  conversations: number;
  turns: number;
  /** In characters: the system message, and each question. */
  openingLength: number;
  questionLength: number;
  outputLength: number;
}

/** Chats cut from a text, each `round` from a part of its own. Made-up words would flatter a tokenizer's cache. */
export function proseChats(text: string, round: number, shape: ProseChats): Workload {
  const { conversations, turns, openingLength, questionLength, outputLength } = shape;
  const length = openingLength + turns * questionLength;
  const needed = (round + 1) * conversations * length;
  if (text.length < needed) throw new Error(`--text must have at least ${needed} characters, got ${text.length}`);
  const passage = (start: number, count: number): string => text.slice(start, start + count).replace(/\p{Cs}/gu, "");

  function* converse(start: number): Generator<LoadRequest, void, Reply> {
    const messages = [{ role: "system", content: passage(start, openingLength) }];
    for (let turn = 0; turn < turns; turn++) {
      messages.push({ role: "user", content: passage(start + openingLength + turn * questionLength, questionLength) });
      const reply = yield {
        prompt: { format: "chat", messages: [...messages] },
        promptTokens: 0,
        maxTokens: outputLength,
      };
      messages.push({ role: "assistant", content: reply.text });
    }
  }
  const sessions = Array.from({ length: conversations }, (_, index) => ({
    length: turns,
    requests: () => converse((round * conversations + index) * length),
  }));
  return { name: "prose", settings: { ...shape }, sessions };
}

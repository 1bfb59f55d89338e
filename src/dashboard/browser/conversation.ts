import type { ChatChunk } from "./chat-stream.js";

export interface Picture {
  name: string;
  /** A data: URL. Empty for one that was too large to keep over a reload. */
  url: string;
}

export interface Message {
  /** As it was typed. */
  text: string;
  pictures: Picture[];
}

export interface Answer {
  state: "running" | "done" | "stopped" | "failed";
  text: string;
  reasoning: string;
  workers: string[];
  problem?: string;
  firstTokenMs?: number;
  promptTokens?: number;
  cachedTokens?: number;
  wasCut?: boolean;
}

export interface Turn {
  question: Message;
  model: string;
  answer: Answer;
}

export function newTurn(question: Message, model: string): Turn {
  return { question, model, answer: { state: "running", text: "", reasoning: "", workers: [] } };
}

export function addChunk(answer: Answer, { choices, usage }: ChatChunk): void {
  const choice = choices?.[0];
  answer.text += choice?.delta.content ?? "";
  answer.reasoning += choice?.delta.reasoning_content ?? "";
  if (choice?.finish_reason === "length") answer.wasCut = true;
  if (!usage) return;
  answer.promptTokens = usage.prompt_tokens;
  answer.cachedTokens = usage.prompt_tokens_details.cached_tokens;
}

/** Many templates insist that the roles alternate, so a question without an answer is left out of later prompts. */
export function isLeftOut({ answer: { state, text } }: Turn): boolean {
  return state === "failed" || (state !== "running" && text === "");
}

/** In OpenAI's shape, up to the question that is being answered. */
export function messagesOf(turns: readonly Turn[]): object[] {
  return turns
    .filter((turn) => !isLeftOut(turn))
    .flatMap(({ question, answer }) => [
      { role: "user", content: contentOf(question) },
      ...(answer.state === "running" ? [] : [{ role: "assistant", content: answer.text }]),
    ]);
}

function contentOf({ text, pictures }: Message): string | object[] {
  const parts = pictures.filter(({ url }) => url).map(({ url }) => ({ type: "image_url", image_url: { url } }));
  if (parts.length === 0) return text;
  return text === "" ? parts : [...parts, { type: "text", text }];
}

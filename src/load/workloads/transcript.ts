import { type Passage, type PromptStyle, textOf, tokensOf } from "./prompts.js";
import type { Prompt, Reply } from "./workload.js";

/** Gives a new prompt that goes on from `prompt` with a passage. An empty passage adds nothing. */
export function withPassage(prompt: Prompt, role: "system" | "user", passage: Passage, style: PromptStyle): Prompt {
  if (passage.length === 0) return prompt;
  if (prompt.format === "tokens") return { ...prompt, ids: prompt.ids.concat(tokensOf([passage], style)) };
  const content = textOf([passage], style);
  if (prompt.format === "text") return { ...prompt, text: prompt.text ? `${prompt.text} ${content}` : content };
  return { ...prompt, messages: [...prompt.messages, { role, content }] };
}

export function withReply(prompt: Prompt, { text, tokenIds }: Reply): Prompt {
  if (prompt.format === "tokens") return { ...prompt, ids: prompt.ids.concat(tokenIds) };
  if (prompt.format === "text") return { ...prompt, text: prompt.text + text };
  return { ...prompt, messages: [...prompt.messages, { role: "assistant", content: text }] };
}

export function emptyPrompt(format: Prompt["format"]): Prompt {
  if (format === "tokens") return { format, ids: [] };
  return format === "text" ? { format, text: "" } : { format, messages: [] };
}

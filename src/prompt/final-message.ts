import type { AnswerParser } from "../answer/answer-parser.js";
import { type CallFormat, THINK } from "../answer/call-format.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { Chat } from "../gen/stator/v1/generate_pb.js";
import { strip } from "../jinja/python-strings.js";
import { continuedTextOf } from "../request/chat-media.js";
import type { ChatLayout, ChatMessage } from "./chat-template.js";
import type { ThinkingRules } from "./thinking.js";

/** The marker of transformers. Its last space shows whether the template trims the message. */
const END_MARKER = "CONTINUE_FINAL_MESSAGE_TAG ";

/** A layout whose prompts end as the chat asks: with the header of a new turn, without, or inside the last message. */
export function withEndingOf({ continueFinalMessage, addGenerationPrompt }: Chat, layout: ChatLayout): ChatLayout {
  const adds = continueFinalMessage ? false : addGenerationPrompt;
  if (adds === undefined) return layout;
  return {
    render(messages, variables, maxSteps) {
      const shown = continueFinalMessage ? messages.with(-1, marked(messages.at(-1)!)) : messages;
      const prompt = layout.render(shown, { ...variables, add_generation_prompt: adds }, maxSteps);
      return continueFinalMessage ? cutAtMarker(prompt) : prompt;
    },
  };
}

function marked(message: ChatMessage): ChatMessage {
  const { content } = message;
  if (typeof content === "string") return { ...message, content: content + END_MARKER };
  const last = content.at(-1)!;
  return { ...message, content: content.with(-1, { ...last, text: last.text + END_MARKER }) };
}

function cutAtMarker(prompt: string): string {
  const end = prompt.lastIndexOf(END_MARKER.trimEnd());
  if (end < 0) {
    const message = "continue_final_message cannot be true here: the model's chat template leaves out the last message";
    throw new StatorError(Code.InvalidArgument, message, { field: "continue_final_message" });
  }
  const kept = prompt.slice(0, end);
  return prompt.startsWith(END_MARKER, end) ? kept : strip(kept, null, "end");
}

/** Says whether a continued message ends inside a think block. Closes it for a constraint that cannot wait. */
export function continueThinking(
  prompt: string,
  chat: Chat,
  { bindsAtOnce, canWait, reasoning: { open, close } = THINK }: ThinkingRules,
): { prompt: string; isOpen: boolean } {
  const text = continuedTextOf(chat);
  // As in an answer, a marker that follows text is only text.
  const isOpen = text.trimStart().startsWith(open) && !text.includes(close);
  if (isOpen && bindsAtOnce && !canWait) return { prompt: `${prompt}\n${close}\n\n`, isOpen: false };
  return { prompt, isOpen };
}

/**
 * Brings a parser to where a continued message stands. In the middle of a thought it must keep white space that it
 * would drop at the start, and in the middle of marked text it must expect the closing marker.
 */
export function resumeMessage(parser: AnswerParser, chat: Chat, format: CallFormat, isOpen: boolean): AnswerParser {
  const text = continuedTextOf(chat).trimEnd();
  if (text === "") return parser;
  if (isOpen && !text.endsWith((format.reasoning ?? THINK).open)) parser.push("…");
  else if (!isOpen && format.text && !format.text.isOptional) parser.push(`${format.text.open[0]}…`);
  return parser;
}

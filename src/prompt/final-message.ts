import type { AnswerParser } from "../answer/answer-parser.js";
import { THINK_CLOSE, THINK_OPEN } from "../answer/markers.js";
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
  { bindsAtOnce, canWait }: ThinkingRules,
): { prompt: string; isOpen: boolean } {
  const text = continuedTextOf(chat);
  const isOpen = text.lastIndexOf(THINK_OPEN) > text.lastIndexOf(THINK_CLOSE);
  if (isOpen && bindsAtOnce && !canWait) return { prompt: `${prompt}\n${THINK_CLOSE}\n\n`, isOpen: false };
  return { prompt, isOpen };
}

/** A parser drops the white space that starts a think block. In the middle of a thought it must keep it. */
export function resumeThought(parser: AnswerParser, chat: Chat, isOpen: boolean): AnswerParser {
  const text = continuedTextOf(chat).trimEnd();
  if (isOpen && text !== "" && !text.endsWith(THINK_OPEN)) parser.push("…");
  return parser;
}

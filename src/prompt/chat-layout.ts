import type { CallFormat } from "../answer/call-format.js";
import { contextExceeded } from "../common/stator-error.js";
import { type Chat, type ChatMessage as Message, ToolChoice } from "../gen/stator/v1/generate_pb.js";
import { textOf } from "../request/chat-media.js";
import { MAX_CHARACTERS_PER_TOKEN } from "../request/request-limits.js";
import { overflowOfText } from "../request/request-rules.js";
import type { ChatLayout, ChatMessage } from "./chat-template.js";
import { continueThinking, withEndingOf } from "./final-message.js";
import { fitRoles } from "./fit-roles.js";
import { roleRulesOf } from "./role-rules.js";
import { abilitiesOf } from "./template-abilities.js";
import { parseVariables, toTemplateMessage, toTemplateTool } from "./template-inputs.js";
import { renderWithThinking, type ThinkingRules } from "./thinking.js";
import { describeTools, writeOutCalls } from "./tool-fallback.js";
import { fitHistory } from "./tool-history.js";

/** A prompt this short is tokenized even if it cannot fit, so that its refusal can count tokens. */
const ALWAYS_TOKENIZED_LENGTH = 1024 * 1024;

/** Plain data, so that another thread can do it. */
export interface LayoutJob {
  chat: Chat;
  /** For tools and calls that the template does not show itself. */
  format: CallFormat;
  thinking: ThinkingRules;
  contextLength: number;
}

export interface LaidOut {
  prompt: string;
  /** Whether it ends inside a think block. */
  isOpen: boolean;
}

export function layOut(
  { chat, format, thinking, contextLength }: LayoutJob,
  layout: ChatLayout,
  options: { contentOf?: ((message: Message) => ChatMessage["content"]) | undefined; maxSteps?: number } = {},
): LaidOut {
  const { contentOf = textOf, maxSteps } = options;
  const tools = chat.toolChoice === ToolChoice.NONE ? [] : chat.tools.map(toTemplateTool);
  const turns = chat.messages.map((message) => toTemplateMessage(message, contentOf(message)));
  const shown = showTools(turns, tools, layout, format);
  const hasTools = shown.tools !== null || shown.messages.some(({ role }) => role === "tool");
  const messages = fitRoles(shown.messages, roleRulesOf(layout, { hasTools }));
  const render = (variables: Record<string, unknown>): string => {
    const prompt = withEndingOf(chat, layout).render(messages, { ...variables, tools: shown.tools }, maxSteps);
    // A template may repeat a variable for each message, so the size of the request does not bound this.
    const limit = Math.max(contextLength * MAX_CHARACTERS_PER_TOKEN, ALWAYS_TOKENIZED_LENGTH);
    if (prompt.length <= limit) return prompt;
    const rule = `must come to at most ${limit} characters for a context of ${contextLength} tokens`;
    throw contextExceeded(
      "messages",
      `messages ${rule}, got ${prompt.length}`,
      overflowOfText(prompt.length, contextLength),
    );
  };
  const variables = parseVariables(chat.templateVariables);
  if (chat.continueFinalMessage) return continueThinking(render(variables), chat, thinking);
  return renderWithThinking(render, variables, thinking);
}

/** Leaves tools and earlier calls to the template where it knows them, and otherwise writes them in `format`. */
function showTools(
  messages: readonly ChatMessage[],
  tools: readonly object[],
  layout: ChatLayout,
  format: CallFormat,
): { messages: readonly ChatMessage[]; tools: readonly object[] | null } {
  const hasTools = tools.length > 0;
  if (!hasTools && !messages.some((turn) => turn.tool_calls || turn.role === "tool")) return { messages, tools: null };
  const abilities = abilitiesOf(layout);
  if (hasTools && !abilities.knowsTools) {
    const described = describeTools(messages, tools, format, abilities.showsSystem);
    return { messages: described, tools: null };
  }
  const history = abilities.showsCalls ? fitHistory(messages, abilities) : writeOutCalls(messages, format);
  return { messages: history, tools: hasTools ? tools : null };
}

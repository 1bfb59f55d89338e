import { create } from "@bufbuild/protobuf";
import { type AnswerParser, PLAIN_TEXT } from "../answer/answer-parser.js";
import type { CallFormat } from "../answer/call-format.js";
import { HERMES } from "../answer/formats/hermes.js";
import { FORMAT_NAMES, FORMATS, formatOnCard } from "../answer/formats/table.js";
import { THINK_CLOSE } from "../answer/markers.js";
import { ThinkParser } from "../answer/think-parser.js";
import { CONTEXT_EXCEEDED, Code, invalid, quote, StatorError } from "../common/stator-error.js";
import {
  type Chat,
  type Constraint,
  ConstraintSchema,
  type ChatMessage as Message,
  ToolChoice,
} from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { textOf } from "../request/chat-media.js";
import { MAX_CHARACTERS_PER_TOKEN } from "../request/request-limits.js";
import type { ChatLayout, ChatMessage } from "./chat-template.js";
import { abilitiesOf } from "./template-abilities.js";
import { parseVariables, toTemplateMessage, toTemplateTool } from "./template-inputs.js";
import type { TokenModel } from "./text-model.js";
import { renderWithThinking } from "./thinking.js";
import { describeTools, writeOutCalls } from "./tool-fallback.js";
import { fitHistory } from "./tool-history.js";
import { planCalls } from "./tool-plan.js";

/** A prompt this short is tokenized even if it cannot fit, so that its refusal can count tokens. */
const ALWAYS_TOKENIZED_LENGTH = 1024 * 1024;

export interface ChatPrompt {
  prompt: string;
  constraint: Constraint | undefined;
  /** Each answer to the prompt needs its own. */
  newParser(): AnswerParser;
}

/** What a chat with media does differently. */
export interface ChatPromptOptions {
  contentOf?: (message: Message) => ChatMessage["content"];
  /** In place of the model's own chat template. */
  layout?: ChatLayout | undefined;
}

/** Lays a chat out as text, with its answer's constraint and parser. `given` is the request's own constraint. */
export function buildChatPrompt(
  chat: Chat,
  given: Constraint | undefined,
  { card, text, contextLength }: TokenModel,
  { contentOf = textOf, layout: ownLayout }: ChatPromptOptions = {},
): ChatPrompt {
  const tools = chat.toolChoice === ToolChoice.NONE ? [] : chat.tools.map(toTemplateTool);
  const layout = ownLayout ?? text.chatTemplate({ hasTools: tools.length > 0 });
  const { form, newParser } =
    tools.length > 0
      ? planCalls(chat, formatOf(card, layout), given?.form)
      : { form: given?.form, newParser: () => PLAIN_TEXT };
  const turns = chat.messages.map((message) => toTemplateMessage(message, contentOf(message)));
  const shown = showTools(turns, tools, layout, formatOnCard(card) ?? HERMES);

  const render = (variables: Record<string, unknown>): string => {
    const prompt = layout.render(shown.messages, { ...variables, tools: shown.tools });
    // A template may repeat a variable for each message, so the size of the request does not bound this.
    const limit = Math.max(contextLength * MAX_CHARACTERS_PER_TOKEN, ALWAYS_TOKENIZED_LENGTH);
    if (prompt.length <= limit) return prompt;
    const rule = `must come to at most ${limit} characters for a context of ${contextLength} tokens`;
    throw invalid("messages", rule, prompt.length, CONTEXT_EXCEEDED);
  };
  const bindsAtOnce = form !== undefined && given?.afterTokenId === undefined && !isFreeText(form);
  const closeId = text.tokenId(THINK_CLOSE);
  const variables = parseVariables(chat.templateVariables);
  const { prompt, isOpen } = renderWithThinking(render, variables, { bindsAtOnce, canWait: closeId !== undefined });
  const afterTokenId = given?.afterTokenId ?? (isOpen ? closeId : undefined);
  return {
    prompt,
    constraint: form && create(ConstraintSchema, { form, afterTokenId }),
    newParser: bindsAtOnce && !isOpen ? newParser : () => new ThinkParser(newParser(), isOpen),
  };
}

function isFreeText(form: Constraint["form"]): boolean {
  return form.case === "tagged" && !form.value.required;
}

function formatOf(card: ModelCard, layout: ChatLayout): CallFormat {
  const { knowsTools, format: probed } = abilitiesOf(layout);
  const format = formatOnCard(card) ?? (knowsTools ? probed : HERMES);
  if (format) return format;
  const titles = FORMATS.map(({ title }) => `the ${title}`).join(" nor ");
  const message =
    `tools is not supported by ${quote(card.name)}: its chat template writes calls in neither ${titles} format. ` +
    `If the model does write one of them, start its workers with --tool-format ${FORMAT_NAMES.join(" or ")}`;
  throw new StatorError(Code.Unimplemented, message, { field: "tools" });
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
    const described = describeTools(writeOutCalls(messages, format), tools, format, abilities.showsSystem);
    return { messages: described, tools: null };
  }
  const history = abilities.showsCalls ? fitHistory(messages, abilities) : writeOutCalls(messages, format);
  return { messages: history, tools: hasTools ? tools : null };
}

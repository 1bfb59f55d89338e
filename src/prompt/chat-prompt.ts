import { create } from "@bufbuild/protobuf";
import { type AnswerParser, PLAIN_TEXT } from "../answer/answer-parser.js";
import type { CallFormat } from "../answer/call-format.js";
import { HERMES } from "../answer/formats/hermes.js";
import { FORMAT_NAMES, FORMATS, formatOnCard } from "../answer/formats/table.js";
import { THINK_CLOSE } from "../answer/markers.js";
import { ThinkParser } from "../answer/think-parser.js";
import { pace } from "../common/pace.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import {
  type Chat,
  type Constraint,
  ConstraintSchema,
  type ChatMessage as Message,
  ToolChoice,
} from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { looserChat } from "./call-schemas.js";
import { type LaidOut, type LayoutJob, layOut } from "./chat-layout.js";
import type { ChatLayout, ChatMessage } from "./chat-template.js";
import { resumeThought } from "./final-message.js";
import { layOutPaced } from "./paced-layout.js";
import { abilitiesOf } from "./template-abilities.js";
import type { TokenModel } from "./text-model.js";
import { planCalls } from "./tool-plan.js";

export interface ChatPrompt {
  prompt: string;
  constraint: Constraint | undefined;
  /** To try in turn, from step 0, if a worker refuses `constraint`. Undefined past the last. */
  looserConstraint(step: number): Constraint | undefined;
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
  model: TokenModel,
  { contentOf, layout = model.text.chatTemplate({ hasTools: offersTools(chat) }) }: ChatPromptOptions = {},
): ChatPrompt {
  const { job, finish } = planPrompt(chat, given, model, layout);
  return finish(layOut(job, layout, { contentOf }));
}

/** As `buildChatPrompt`, but no chat holds the event loop for long. */
export async function buildChatPromptPaced(
  chat: Chat,
  given: Constraint | undefined,
  model: TokenModel,
  signal: AbortSignal,
): Promise<ChatPrompt> {
  const template = model.text.chatTemplate({ hasTools: offersTools(chat) });
  if (offersTools(chat)) await pace(chat.tools.reduce((sum, { parameters }) => sum + parameters.length / 10, 0));
  const { job, finish } = planPrompt(chat, given, model, template);
  return finish(await layOutPaced(job, template, signal));
}

function offersTools({ tools, toolChoice }: Chat): boolean {
  return tools.length > 0 && toolChoice !== ToolChoice.NONE;
}

/** All that comes before the template, and after it. */
function planPrompt(
  chat: Chat,
  given: Constraint | undefined,
  { card, text, contextLength }: TokenModel,
  layout: ChatLayout,
): { job: LayoutJob; finish(laidOut: LaidOut): ChatPrompt } {
  const { form, newParser } = offersTools(chat)
    ? planCalls(chat, formatOf(card, layout), given?.form)
    : { form: given?.form, newParser: () => PLAIN_TEXT };
  const bindsAtOnce = form !== undefined && given?.afterTokenId === undefined && !isFreeText(form);
  const closeId = text.tokenId(THINK_CLOSE);
  const thinking = { bindsAtOnce, canWait: closeId !== undefined };
  return {
    job: { chat, format: formatOnCard(card) ?? HERMES, thinking, contextLength },
    finish({ prompt, isOpen }) {
      const afterTokenId = given?.afterTokenId ?? (isOpen ? closeId : undefined);
      const loosenedBy = (step: number): Constraint | undefined => {
        const looser = form && offersTools(chat) ? looserChat(chat, step) : undefined;
        const plan = looser && planCalls(looser, formatOf(card, layout), given?.form);
        return plan?.form && create(ConstraintSchema, { form: plan.form, afterTokenId });
      };
      // The choices of a prompt share them.
      const loosened: (Constraint | undefined)[] = [];
      return {
        prompt,
        constraint: form && create(ConstraintSchema, { form, afterTokenId }),
        looserConstraint: (step) => (loosened[step] ??= loosenedBy(step)),
        newParser:
          bindsAtOnce && !isOpen ? newParser : () => resumeThought(new ThinkParser(newParser(), isOpen), chat, isOpen),
      };
    },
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

import { create } from "@bufbuild/protobuf";
import type { AnswerParser } from "../answer/answer-parser.js";
import { type CallFormat, THINK } from "../answer/call-format.js";
import { FormatParser, NO_CALLS } from "../answer/format-parser.js";
import { FORMAT_NAMES, formatOnCard } from "../answer/formats/table.js";
import { pace } from "../common/pace.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import {
  type Chat,
  type Constraint,
  ConstraintSchema,
  type ChatMessage as Message,
  ToolChoice,
} from "../gen/stator/v1/generate_pb.js";
import { Feature, type ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { looserChat } from "./call-schemas.js";
import { type LaidOut, type LayoutJob, layOut } from "./chat-layout.js";
import type { ChatLayout, ChatMessage } from "./chat-template.js";
import { resumeMessage } from "./final-message.js";
import { layOutPaced } from "./paced-layout.js";
import type { TextModel, TokenModel } from "./text-model.js";
import { type AnswerPlan, planCalls, type WorkerTraits } from "./tool-plan.js";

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
  const { format, readsCalls } = text.answerFormats.of(layout, formatOnCard(card));
  if (offersTools(chat) && !readsCalls) throw unreadableCalls(card);
  const planFor = (asked: Chat): AnswerPlan =>
    planCalls(asked, format, given?.form, workerTraitsOf(card, text), chat.tools);
  const { form, rules } = offersTools(chat) ? planFor(chat) : { form: given?.form, rules: NO_CALLS };
  const bindsAtOnce = form !== undefined && given?.afterTokenId === undefined && !isFreeText(form);
  const { reasoning } = format;
  const closeId = refusesDelay(card) ? undefined : text.tokenId((reasoning ?? THINK).close);
  const thinking = { bindsAtOnce, canWait: closeId !== undefined, reasoning };
  return {
    job: { chat, format, thinking, contextLength },
    finish({ prompt, isOpen }) {
      const afterTokenId = given?.afterTokenId ?? (isOpen ? closeId : undefined);
      const loosenedBy = (step: number): Constraint | undefined => {
        const looser = form && offersTools(chat) ? looserChat(chat, step) : undefined;
        const plan = looser && planFor(looser);
        return plan?.form && create(ConstraintSchema, { form: plan.form, afterTokenId });
      };
      // The choices of a prompt share them.
      const loosened: (Constraint | undefined)[] = [];
      const startsJson = bindsAtOnce && form.case === "jsonSchema" && !isOpen && !chat.continueFinalMessage;
      return {
        prompt: startsJson ? withTextOpened(prompt, format) : prompt,
        constraint: form && create(ConstraintSchema, { form, afterTokenId }),
        looserConstraint: (step) => (loosened[step] ??= loosenedBy(step)),
        newParser: () => resumeMessage(new FormatParser(format, rules, isOpen), chat, format, isOpen),
      };
    },
  };
}

function isFreeText(form: Constraint["form"]): boolean {
  return form.case === "tagged" ? !form.value.required : form.case === "tagList" && form.value.trigger !== "";
}

/** A model that marks its text expects the marker before JSON too, and a constraint leaves no room for it. */
function withTextOpened(prompt: string, { text }: CallFormat): string {
  const marker = text && !text.isOptional ? text.open[0]! : "";
  return prompt.endsWith(marker) ? prompt : prompt + marker;
}

/** Whether the workers take a constraint only from the first token, as vLLM does. */
function refusesDelay({ features }: ModelCard): boolean {
  return features.includes(Feature.JSON_SCHEMA) && !features.includes(Feature.DELAYED_CONSTRAINT);
}

function workerTraitsOf({ stopTokenIds, features }: ModelCard, text: TextModel): WorkerTraits {
  const endTokens = stopTokenIds.map((id) => Buffer.from(text.tokenPiece(id)).toString());
  return { endTokens, takesTagLists: features.includes(Feature.TAG_LISTS) };
}

function unreadableCalls({ name }: ModelCard): StatorError {
  const message =
    `tools is not supported by ${quote(name)}: its chat template does not show how to read a call. ` +
    `If the model writes a known format, start its workers with --tool-format ${FORMAT_NAMES.join(" or ")}`;
  return new StatorError(Code.Unimplemented, message, { field: "tools" });
}

import { Code, quote, StatorError } from "../common/stator-error.js";
import { type Chat, type Constraint, type Start, ToolChoice } from "../gen/stator/v1/generate_pb.js";
import { Feature, type ModelCard } from "../gen/stator/v1/model_card_pb.js";

/** A feature that a request cannot do without, and the field that asks for it. */
export interface Need {
  feature: Feature;
  field: string;
}

/** Each is a part of PENALTIES. */
const SINGLE_PENALTIES = [Feature.REPETITION_PENALTY, Feature.FREQUENCY_PENALTY, Feature.PRESENCE_PENALTY];

/** What a worker that takes tokens must have. `constraint` is the request's own, or the one that its chat led to. */
export function needsOf(start: Start, constraint: Constraint | undefined, sampling = start.sampling): Need[] {
  const { input } = start;
  const wantsScores = start.logprobs !== undefined;
  const constraintField = start.constraint || input.case !== "chat" ? "constraint" : constrainingField(input.value);
  const hasRepetition = (sampling?.repetitionPenalty ?? 1) !== 1;
  return neededAmong([
    [Feature.REPETITION_PENALTY, "repetition_penalty", hasRepetition],
    [hasRepetition ? Feature.PENALTIES : Feature.PRESENCE_PENALTY, "presence_penalty", !!sampling?.presencePenalty],
    [hasRepetition ? Feature.PENALTIES : Feature.FREQUENCY_PENALTY, "frequency_penalty", !!sampling?.frequencyPenalty],
    [Feature.LOGIT_BIAS, "logit_bias", Object.keys(sampling?.logitBias ?? {}).length > 0],
    [Feature.MIN_TOKENS, "min_tokens", start.minTokens > 0],
    [Feature.LOGPROBS, "logprobs", wantsScores],
    [Feature.PROMPT_LOGPROBS, "echo", wantsScores && start.echo],
    [Feature.JSON_SCHEMA, constraintField, constraint?.form.case === "jsonSchema"],
    [Feature.TAGGED_SCHEMAS, constraintField, constraint?.form.case === "tagged"],
    [Feature.TAG_LISTS, constraintField, constraint?.form.case === "tagList"],
    [Feature.DELAYED_CONSTRAINT, constraintField, constraint?.afterTokenId !== undefined],
  ]);
}

function constrainingField({ tools, toolChoice, allowedTools }: Chat): string {
  const strict = tools.findIndex((tool) => tool.strict);
  return strict < 0 || toolChoice === ToolChoice.REQUIRED || allowedTools.length > 0
    ? "tool_choice"
    : `tools[${strict}].strict`;
}

/** What else it must have once the answer is half made. */
export function needsToContinue({ sampling }: Pick<Start, "sampling">, constraint: Constraint | undefined): Need[] {
  const hasState = !!(constraint || sampling?.presencePenalty || sampling?.frequencyPenalty);
  return neededAmong([[Feature.REPLAY, "generated_count", hasState]]);
}

/** What a worker that takes text must have, since no gateway does its part of the work. */
export function textNeedsOf(start: Start): Need[] {
  const chat = start.input.case === "chat" ? start.input.value : undefined;
  return [
    ...needsOf(start, start.constraint),
    ...neededAmong([
      [Feature.PROMPT_LOGPROBS, "echo", start.echo],
      [Feature.TOOLS, "tools", chat !== undefined && usesTools(chat)],
      [Feature.TEMPLATE_VARIABLES, "template_variables", !!chat?.templateVariables && !chat.templateVariablesAreHints],
    ]),
    ...endingNeedsOf(start),
  ];
}

/** What any server that lays out a chat must have. An older one would ignore these fields, and start a new message. */
export function endingNeedsOf({ input }: Start): Need[] {
  const chat = input.case === "chat" ? input.value : undefined;
  return neededAmong([
    [Feature.CONTINUE_FINAL_MESSAGE, "continue_final_message", !!chat?.continueFinalMessage],
    [Feature.CONTINUE_FINAL_MESSAGE, "add_generation_prompt", chat?.addGenerationPrompt === false],
  ]);
}

function usesTools({ tools, toolChoice, messages }: Chat): boolean {
  return (tools.length > 0 && toolChoice !== ToolChoice.NONE) || messages.some(({ toolCalls }) => toolCalls.length > 0);
}

function neededAmong(rows: [Feature, string, boolean][]): Need[] {
  return rows.filter(([, , isNeeded]) => isNeeded).map(([feature, field]) => ({ feature, field }));
}

/** The first of the needs that this worker cannot meet. */
export function unmetNeed(card: ModelCard, needs: readonly Need[]): Need | undefined {
  return needs.find(({ feature }) => !hasFeature(card, feature));
}

export function hasFeature({ features }: Pick<ModelCard, "features">, feature: Feature): boolean {
  return features.includes(feature) || (SINGLE_PENALTIES.includes(feature) && features.includes(Feature.PENALTIES));
}

export function refusalOf({ feature, field }: Need, { name }: ModelCard): StatorError {
  const message = `${field} is not supported here: it needs a worker of ${quote(name)} with FEATURE_${Feature[feature]}`;
  return new StatorError(Code.Unimplemented, message, { field });
}

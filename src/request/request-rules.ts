import { contextExceeded, invalid, type Overflow, type StatorError } from "../common/stator-error.js";
import { type Chat, type ChatMessage, type Start, ToolChoice } from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { mediaKindsIn, mediaName, textOf } from "./chat-media.js";
import { checkFlow } from "./flow.js";
import {
  checkCount,
  MAX_CHARACTERS_PER_TOKEN,
  MAX_MESSAGES,
  MAX_PARTS,
  MAX_PROMPT_SCORES,
  MAX_SALT_LENGTH,
  MAX_STOP_LENGTH,
  MAX_STOP_STRINGS,
  MAX_STOP_TOKENS,
  MAX_TOOLS,
  MAX_TOP_LOGPROBS,
} from "./request-limits.js";
import { checkLogitBias, checkSampling } from "./sampling-rules.js";
import { checkConstraint, checkEmbeddedJson, checkJsonObject, checkTools } from "./tool-rules.js";

const ROLES = ["system", "user", "assistant", "tool"];

/** The choices of a request share its large parts, which are checked once. */
const checkedParts = new WeakSet<object>();

function checkOnce(part: object | undefined, check: () => void): void {
  if (!part || checkedParts.has(part)) return;
  check();
  checkedParts.add(part);
}

/** Checks what can be checked without knowing the model. */
export function checkStart(start: Start): void {
  checkOnce(start.input, () => checkInput(start));
  checkSampling(start.sampling);
  checkOnce(start.sampling?.logitBias, () => checkLogitBias(start.sampling!));
  checkAnswerForm(start);
  checkOnce(start.constraint, () => checkConstraint(start.constraint!));
  checkFlow(start);
  checkCount("cache_salt", start.cacheSalt.length, MAX_SALT_LENGTH, "characters");
  checkCount("stop", start.stop.length, MAX_STOP_STRINGS);
  checkCount("stop_token_ids", start.stopTokenIds.length, MAX_STOP_TOKENS);
  for (const [index, stop] of start.stop.entries()) {
    if (stop.length === 0 || stop.length > MAX_STOP_LENGTH) {
      throw invalid(`stop[${index}]`, `must have 1 to ${MAX_STOP_LENGTH} characters`, stop.length);
    }
  }
}

function checkAnswerForm({ input, maxTokens, minTokens, logprobs = 0, echo, constraint, ignoreEos }: Start): void {
  if (maxTokens === 0 && !echo) throw invalid("max_tokens", "must be at least 1", 0);
  if (minTokens > (maxTokens ?? minTokens))
    throw invalid("min_tokens", `must be at most max_tokens, which is ${maxTokens}`, minTokens);
  if (logprobs > MAX_TOP_LOGPROBS) throw invalid("logprobs", `must be at most ${MAX_TOP_LOGPROBS}`, logprobs);
  if (echo && input.case === "chat") throw invalid("echo", "must be false for a chat", echo);
  const forcesCall = input.case === "chat" && input.value.toolChoice === ToolChoice.REQUIRED;
  // Once a value is complete, nothing but an end token may follow it.
  if (ignoreEos && (constraint || forcesCall))
    throw invalid("ignore_eos", "must be false for a constrained answer", ignoreEos);
}

function checkInput(start: Start): void {
  const { input } = start;
  if (input.case === undefined) throw invalid("input", "must be one of chat, text and tokens", undefined);
  if (input.case === "text" && input.value === "") throw invalid("prompt", "must not be empty", "");
  if (input.case === "tokens" && input.value.ids.length === 0) throw invalid("prompt", "must not be empty", []);
  if (input.case !== "chat") return;
  const { messages } = input.value;
  if (messages.length === 0) throw invalid("messages", "must have at least 1 item", 0);
  checkCount("messages", messages.length, MAX_MESSAGES);
  for (const [index, message] of messages.entries()) checkMessage(message, `messages[${index}]`);
  checkEmbeddedJson(input.value);
  checkTools(input.value);
  if (input.value.templateVariables) checkJsonObject("template_variables", input.value.templateVariables);
  if (input.value.continueFinalMessage) checkContinuation(input.value);
  const kinds = [...new Set(mediaKindsIn(start))];
  if (kinds.length > 1)
    throw invalid("messages", "must hold only one kind of media", kinds.map(mediaName).join(" and "));
}

function checkContinuation({ messages, addGenerationPrompt, templateVariables }: Chat): void {
  const purpose = "when continue_final_message is true";
  if (addGenerationPrompt || JSON.parse(templateVariables || "{}").add_generation_prompt === true) {
    throw invalid("add_generation_prompt", `must be false ${purpose}`, true);
  }
  const field = `messages[${messages.length - 1}]`;
  const { parts, toolCalls } = messages.at(-1)!;
  if (toolCalls.length > 0) throw invalid(`${field}.tool_calls`, `must have no items ${purpose}`, toolCalls.length);
  if (parts.at(-1)?.part.case === "media") throw invalid(`${field}.parts`, `must end in text ${purpose}`, "media");
}

function checkMessage({ role, content, parts, toolCalls }: ChatMessage, field: string): void {
  if (!ROLES.includes(role)) throw invalid(`${field}.role`, `must be one of ${ROLES.join(", ")}`, role);
  if (content !== "" && parts.length > 0) throw invalid(`${field}.content`, "must be empty beside parts", content);
  checkCount(`${field}.parts`, parts.length, MAX_PARTS);
  checkCount(`${field}.tool_calls`, toolCalls.length, MAX_TOOLS);
  if (role !== "assistant" && toolCalls.length > 0)
    throw invalid(`${field}.role`, "must be assistant in a message with tool calls", role);
  const incomplete = parts.findIndex(
    ({ part }) => part.case === "media" && !(part.value.kind && part.value.source.value?.length),
  );
  if (incomplete >= 0)
    throw invalid(`${field}.content[${incomplete}]`, "must have a kind, and a URL or data", undefined);
}

/** How much there is to tokenize. */
export function textLengthOf({ input }: Start): number {
  if (input.case !== "chat") return input.case === "text" ? input.value.length : 0;
  const { messages, tools, templateVariables } = input.value;
  let length = templateVariables.length;
  for (const { description, parameters } of tools) length += description.length + parameters.length;
  for (const message of messages) {
    length += textOf(message).length + message.reasoning.length + message.name.length + message.toolCallId.length;
    for (const call of message.toolCalls) length += call.id.length + call.name.length + call.arguments.length;
  }
  return length;
}

export function checkTextLength(start: Start, contextLength: number): void {
  const length = textLengthOf(start);
  if (length <= contextLength * MAX_CHARACTERS_PER_TOKEN) return;
  const message = `the prompt has ${length} characters, far more than fit in a context of ${contextLength} tokens`;
  throw contextExceeded(promptFieldOf(start), message, overflowOfText(length, contextLength));
}

/** For a text that is too long to be worth tokenizing. */
export function overflowOfText(characters: number, contextLength: number): Overflow {
  return { promptTokens: Math.ceil(characters / MAX_CHARACTERS_PER_TOKEN), contextLength, isLowerBound: true };
}

/** What errors call the prompt. */
export function promptFieldOf({ input }: Start): string {
  return input.case === "chat" ? "messages" : "prompt";
}

export function checkTokenIds(field: string, ids: readonly number[], vocabSize: number): void {
  const index = ids.findIndex((id) => id >= vocabSize);
  if (index >= 0) throw invalid(`${field}[${index}]`, `must be below the vocabulary size of ${vocabSize}`, ids[index]);
}

/** A prompt must leave room for at least one token of answer. */
export function checkPromptLength(field: string, length: number, contextLength: number): void {
  if (length === 0) throw invalid(field, "must give at least 1 token", 0);
  if (length >= contextLength) throw promptTooLong(field, length, contextLength);
}

export function checkPromptScores({ echo, logprobs }: Start, tokenCount: number): void {
  if (!echo || logprobs === undefined || tokenCount * (logprobs + 1) <= MAX_PROMPT_SCORES) return;
  const rule = `plus 1, times the ${tokenCount} tokens of an echoed prompt, must be at most ${MAX_PROMPT_SCORES}`;
  throw invalid("logprobs", rule, logprobs);
}

export function promptTooLong(
  field: string,
  promptTokens: number,
  contextLength: number,
  isLowerBound = false,
): StatorError {
  const length = isLowerBound ? `over ${promptTokens}` : promptTokens;
  const message = `the prompt has ${length} tokens, but prompt and answer must fit in a context of ${contextLength}`;
  return contextExceeded(field, message, { promptTokens, contextLength, isLowerBound });
}

export function resolveStopTokens(start: Start, card: ModelCard): number[] {
  return [...new Set([...start.stopTokenIds, ...(start.ignoreEos ? [] : card.stopTokenIds)])];
}

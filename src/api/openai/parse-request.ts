import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import type { JsonSource } from "../../common/json.js";
import { isUint32, listOf, parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { StartSchema } from "../../gen/stator/v1/generate_pb.js";
import type { JsonBody } from "../../http/json.js";
import { MAX_BODY_INTEGERS, MAX_PARTS } from "../../request/request-limits.js";
import type { StartInit } from "../../rpc/generate/types.js";
import type { ParsedRequest } from "../dialect.js";
import { jsonObject, REASONING_EFFORTS, uint32 } from "../field-types.js";
import { checkRefusals } from "../parameters.js";
import { messageList, toChatMessages } from "./chat-messages.js";
import { toChatTools, toolFields } from "./chat-tools.js";
import { commonFields, MAX_CHOICES, seedOf, toSharedStart } from "./common-fields.js";
import { streamEncoder, wholeEncoder } from "./encoders.js";
import { fieldNamesOf, type NamedFields } from "./field-names.js";
import { FUNCTION_CHAT, functionsAsTools } from "./legacy-functions.js";
import type { Translation } from "./other-names.js";
import { parseTranslated } from "./parse-translated.js";
import { REFUSED_IN_CHAT, REFUSED_IN_COMPLETIONS } from "./refused-parameters.js";
import { CHAT, COMPLETIONS, type ResponseShape } from "./response-shapes.js";

type Input = StartInit["input"];

const chatBody = commonFields.extend({
  messages: messageList,
  ...toolFields.shape,
  logprobs: z.boolean().nullish(),
  top_logprobs: uint32.nullish(),
  chat_template_kwargs: jsonObject.nullish(),
  reasoning_effort: z.enum(REASONING_EFFORTS).nullish(),
  documents: listOf(jsonObject, MAX_PARTS).nullish(),
  continue_final_message: z.boolean().nullish(),
  add_generation_prompt: z.boolean().nullish(),
});

const completionBody = commonFields.extend({
  prompt: z.unknown().optional(),
  logprobs: z.preprocess((value) => (value === false ? null : value), uint32.nullish()).optional(),
  echo: z.boolean().nullish(),
  add_special_tokens: z.boolean().nullish(),
});

export const tokenList = listOf(uint32, MAX_BODY_INTEGERS, isUint32);
const textBatch = listOf(z.string(), MAX_CHOICES);
const tokenBatch = listOf(tokenList, MAX_CHOICES);

export const parseChatRequest = (body: JsonBody): ParsedRequest => parseTranslated(body, parseChat);
export const parseCompletionRequest = (body: JsonBody): ParsedRequest => parseTranslated(body, parseCompletion);

function parseChat(translation: Translation, source: JsonSource): ParsedRequest {
  const functions = functionsAsTools(translation, source);
  const fields = parseWith(chatBody, translation.body, "the body");
  checkRefusals(translation.body, REFUSED_IN_CHAT);
  const { logprobs, top_logprobs: top } = fields;
  if (top && !logprobs) throw invalid("top_logprobs", "needs logprobs to be true", top);
  const chat = {
    ...toChatTools(fields, functions ?? source),
    messages: toChatMessages(fields.messages, source),
    templateVariables: templateVariablesOf(fields, translation.variables, source),
    // vLLM also reads it among the template's variables.
    continueFinalMessage: fields.continue_final_message ?? fields.chat_template_kwargs?.continue_final_message === true,
    addGenerationPrompt: fields.add_generation_prompt ?? undefined,
  };
  const shared = { ...toSharedStart(fields, source), logprobs: logprobs ? (top ?? 0) : undefined };
  return toRequest(functions ? FUNCTION_CHAT : CHAT, fields, shared, [{ case: "chat", value: chat }]);
}

function parseCompletion({ body }: Translation, source: JsonSource): ParsedRequest {
  const fields = parseWith(completionBody, body, "the body");
  checkRefusals(body, REFUSED_IN_COMPLETIONS);
  const shared = toSharedStart(fields, source);
  const own = {
    logprobs: fields.logprobs ?? undefined,
    echo: fields.echo ?? false,
    omitSpecialTokens: fields.add_special_tokens === false,
  };
  return toRequest(COMPLETIONS, fields, { ...shared, ...own }, inputsOf(fields.prompt));
}

/** The client's own are passed on as written, since a template tells 1.0 from 1 and sees the order of keys. */
export function templateVariablesOf(
  fields: Pick<z.output<typeof chatBody>, "reasoning_effort" | "chat_template_kwargs" | "documents">,
  variables: Translation["variables"],
  source: JsonSource,
): string {
  const { reasoning_effort: effort, chat_template_kwargs: given } = fields;
  const implied = Object.entries({
    ...variables,
    ...(effort && { reasoning_effort: effort }),
    ...(effort === "none" && { enable_thinking: false }),
    ...(!!fields.documents?.length && { documents: fields.documents }),
  }).filter(([name]) => given?.[name] === undefined);
  const objects = [JSON.stringify(Object.fromEntries(implied)), given ? source.at("chat_template_kwargs").text : "{}"];
  const members = objects.map((json) => json.trim().slice(1, -1).trim()).filter(Boolean);
  return members.length === 0 ? "" : `{${members.join(",")}}`;
}

/** The first item tells the four forms apart, so that an error can name the item that does not fit. */
function inputsOf(prompt: unknown): Input[] {
  const ofText = (value: string): Input => ({ case: "text", value });
  const ofTokens = (ids: number[]): Input => ({ case: "tokens", value: { ids } });
  if (typeof prompt === "string") return [ofText(prompt)];
  if (!Array.isArray(prompt)) {
    throw invalid("prompt", "must be a string, an array of token ids, or an array of either", prompt);
  }
  if (typeof prompt[0] === "string") return parseWith(textBatch, prompt, "prompt").map(ofText);
  if (Array.isArray(prompt[0])) return parseWith(tokenBatch, prompt, "prompt").map(ofTokens);
  return [ofTokens(parseWith(tokenList, prompt, "prompt"))];
}

function toRequest(shape: ResponseShape, fields: NamedFields, shared: StartInit, inputs: Input[]): ParsedRequest {
  const n = fields.n ?? 1;
  if (inputs.length * n > MAX_CHOICES) {
    throw invalid("n", `times the ${inputs.length} prompts must be at most ${MAX_CHOICES}`, n);
  }
  // Made once, so that all prompts share one constraint and one `logit_bias`, which may be large too.
  const first = create(StartSchema, { ...shared, input: inputs[0] } as StartInit);
  first.sampling!.seed = seedOf(fields, 0);
  const starts = inputs.flatMap((input, at) => {
    const start = at === 0 ? first : { ...first, input: create(StartSchema, { input } as StartInit).input };
    // The choices of a prompt share its `input`, which may be large.
    return Array.from({ length: n }, (_, index) =>
      index === 0 ? start : { ...start, sampling: { ...start.sampling!, seed: seedOf(fields, index) } },
    );
  });
  const includeUsage = fields.stream_options?.include_usage ?? false;
  const encoder = fields.stream ? streamEncoder(shape, starts, n, includeUsage) : wholeEncoder(shape, starts, n);
  return { starts, encoder, fieldNames: (choice) => fieldNamesOf(fields, choice) };
}

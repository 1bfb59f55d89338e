import { fileURLToPath } from "node:url";
import { Penalties } from "../../../src/engine/sampling/penalties.js";
import { mix32, sample } from "../../../src/engine/sampling/sampler.js";
import { scoreToken } from "../../../src/engine/sampling/scores.js";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { TextModel } from "../../../src/prompt/text-model.js";
import { readTextFiles } from "../../../src/tokenizer/text-files.js";

export const FILES = await readTextFiles(fileURLToPath(new URL("../../fixtures/text/byte-level", import.meta.url)));
export const END = 303;
export const CONTEXT = 512;
const tokenizer = TextModel.load(FILES);
const { STOP, LENGTH } = FinishReason;

/** Noise that depends on the whole sequence. */
function logitsAfter(tokens) {
  const state = tokens.reduce((sum, token) => mix32(sum + token + 1), 0);
  return Float32Array.from({ length: END + 1 }, (_, id) => (id === END ? -50 : (mix32(state + id) >>> 0) / 2 ** 34));
}

/** The only text that a constraint of the check allows, as tokens. */
async function scriptOf({ form }) {
  if (form.case === "tagList") return [...(await tokenizer.encodeChatPrompt('[<a>k="zq7-stator"</a>]')), END];
  const tag = form.case === "tagged" ? form.value.tags[0] : { begin: "", end: "", jsonSchema: form.value };
  const text = tag.begin + JSON.stringify(JSON.parse(tag.jsonSchema).enum[0]) + tag.end;
  return [...(await tokenizer.encodeChatPrompt(text)), END];
}

/** The outputs of a model that has every feature, and is right in all but `fault`. */
export async function* toyAnswer(start, fault) {
  const { ids, generatedCount } = start.input.value;
  const tokens = fault === "restarts a moved answer" ? ids.slice(0, ids.length - generatedCount) : [...ids];
  const answerFrom = fault === "forgets the answer so far" ? tokens.length : ids.length - generatedCount;
  const sampling = { ...start.sampling };
  if (fault === "is always greedy") sampling.temperature = 0;
  if (fault === "ignores frequency_penalty") sampling.frequencyPenalty = 0;
  if (fault === "ignores logit_bias") sampling.logitBias = {};
  if (fault === "draws in its own way") sampling.seed += BigInt(generatedCount);
  const penalties = new Penalties(sampling, tokens.slice(0, answerFrom));
  for (const token of tokens.slice(answerFrom)) penalties.record(token);

  const stops = fault === "ignores stop_token_ids" ? [] : [...start.stopTokenIds];
  if (!start.ignoreEos || fault === "ignores ignore_eos") stops.push(END);
  const { constraint } = start;
  const script = constraint && fault !== `ignores ${constraint.form.case}` ? await scriptOf(constraint) : undefined;
  const awaited = fault === "ignores after_token_id" ? undefined : constraint?.afterTokenId;
  const room = fault === "runs past its context" ? Infinity : CONTEXT - ids.length;
  const limit = Math.min(start.maxTokens + (fault === "sends a token too many" ? 1 : 0), room);

  for (let count = 1; ; count++) {
    const logits = logitsAfter(tokens);
    penalties.apply(logits);
    if (count <= start.minTokens && fault !== "ignores min_tokens") for (const id of stops) logits[id] = -1e9;
    const scriptFrom = awaited === undefined ? answerFrom : tokens.indexOf(awaited, answerFrom) + 1;
    const token = (scriptFrom > 0 && script?.[tokens.length - scriptFrom]) || sample(logits, sampling, tokens.length);
    const score = (id, before) => scoreToken(logitsAfter(before), id, start.logprobs);
    const logprobs = start.logprobs === undefined || fault === "gives no scores" ? [] : [score(token, tokens)];
    const promptLogprobs =
      start.echo && count === 1
        ? ids.map((id, index) => (index === 0 ? { tokenId: id } : score(id, ids.slice(0, index))))
        : [];
    if (fault === "leaves the first prompt token out") promptLogprobs.shift();
    tokens.push(token);
    penalties.record(token);
    const reason = stops.includes(token) ? STOP : count >= limit ? LENGTH : undefined;
    const hidden = fault === "keeps the stop token back" && start.stopTokenIds.includes(token) && !start.minTokens;
    yield { tokenIds: hidden ? [] : [token], logprobs, promptLogprobs, finish: reason && { reason } };
    if (reason) return;
  }
}

/** The same for a worker that takes text, and says that it resumes. */
export async function* toyText(start, fault) {
  const chat = start.input.value;
  if (chat.templateVariables && fault === "refuses template_variables") throw new Error("no variables");
  if (chat.continueFinalMessage && fault === "refuses to continue a message") throw new Error("no continuing");
  if (chat.tools.length > 0 && fault !== "ignores tools")
    yield { toolCalls: [{ id: "call_1", name: chat.tools[0].name, arguments: '{"word": "zq7-stator"}' }] };
  const from = fault === "ignores resume" ? 0 : (start.resume?.tokenIds.length ?? 0);
  for (let index = from; index < Math.min(start.maxTokens, CONTEXT); index++)
    yield { text: `w${index} `, tokenIds: [index], route: index === from ? { fingerprint: "toy" } : undefined };
  yield { finish: { reason: LENGTH } };
}

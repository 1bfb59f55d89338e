import { quote } from "../../common/stator-error.js";
import type { TokenScore } from "../../gen/stator/v1/generate_pb.js";
import { Feature } from "../../gen/stator/v1/model_card_pb.js";
import { hasFeature } from "../../request/features.js";
import { BASICS, featureRule, type Rule, rule } from "../rule.js";
import { type Changes, PLAIN_IDS, STORY } from "../trial.js";
import { demand, Skip } from "../verdict.js";

const PENALTIES: [string, Feature, NonNullable<Changes["sampling"]>[]][] = [
  ["presence_penalty", Feature.PRESENCE_PENALTY, [{ presencePenalty: -2 }, { presencePenalty: 2 }]],
  ["frequency_penalty", Feature.FREQUENCY_PENALTY, [{ frequencyPenalty: -2 }, { frequencyPenalty: 2 }]],
  ["repetition_penalty", Feature.REPETITION_PENALTY, [{ repetitionPenalty: 0.1 }, { repetitionPenalty: 10 }]],
];
/** Rounding can put the log of a certainty just above 0. */
const MAX_LOGPROB = 1e-3;

export const FEATURE_RULES: Rule[] = [
  rule("feature-penalties", BASICS, async (trial) => {
    const claimed = PENALTIES.filter(([, feature]) => hasFeature(trial.needCard(), feature));
    if (claimed.length === 0) throw new Skip("optional: the card does not claim it");
    const maxTokens = 24;
    const plain = await trial.ask({ maxTokens });
    for (const [name, , extremes] of claimed) {
      let changed = false;
      for (const sampling of extremes) changed ||= (await trial.ask({ maxTokens, sampling })).content !== plain.content;
      demand(changed, `${name} to change a greedy answer at one end of its range`, `${plain} at both`);
    }
  }),
  featureRule(Feature.LOGIT_BIAS, BASICS, async (trial) => {
    const plain = await trial.reference();
    const token = PLAIN_IDS.first + (plain.tokens[0] === PLAIN_IDS.first ? 1 : 0);
    const maxTokens = trial.subject.takesText ? 16 : 3;
    const reply = await trial.ask({ maxTokens, sampling: { logitBias: { [token]: 100 } } });
    const obeyed = trial.subject.takesText ? reply.content !== plain.content : reply.tokens.every((id) => id === token);
    demand(obeyed, `only the token ${token}, which has a bias of 100`, `${reply}`);
  }),
  featureRule(Feature.MIN_TOKENS, BASICS, async (trial) => {
    const soonOver = trial.subject.takesText
      ? { input: trial.textInput("Say only: Hi") }
      : { stopTokenIds: (await trial.reference()).tokens.slice(0, 3) };
    const reply = await trial.ask({ ...soonOver, minTokens: 12, maxTokens: 14 });
    const count = reply.tokens.length || (reply.last?.finish?.usage?.completionTokens ?? reply.outputs.length);
    demand(count >= 12, "at least the 12 tokens of min_tokens", `${reply}`);
  }),
  featureRule(Feature.LOGPROBS, BASICS, async (trial) => {
    const reply = await trial.ask({ maxTokens: 3, logprobs: 2 });
    for (const { tokenIds, logprobs } of reply.outputs)
      if (!trial.subject.takesText) demandScoresOf(tokenIds, logprobs);
    const scores = reply.outputs.flatMap(({ logprobs }) => logprobs);
    demand(scores.length > 0, "scores in logprobs", "none");
    for (const score of scores) {
      demandLogprob(score);
      const top = score.top.map(({ logprob }) => logprob!);
      demand(top.length === 2 && top[0]! >= top[1]!, "2 alternatives, best first", `the logprobs ${quote(top)}`);
    }
  }),
  featureRule(Feature.PROMPT_LOGPROBS, BASICS, async (trial) => {
    const { takesText, prompt } = trial.subject;
    const request: Changes = { echo: true, logprobs: 1, ...(takesText && { input: { case: "text", value: STORY } }) };
    // The second time, the prompt may be cached.
    for (let round = 0; round < 2; round++) {
      const { promptLogprobs: scores, promptText } = (await trial.ask(request)).outputs[0]!;
      if (takesText) demand(promptText === STORY, "the prompt in the first output's prompt_text", quote(promptText));
      else demandScoresOf(prompt, scores);
      demand(scores.length > 0, "prompt_logprobs on the first output", "none");
      demand(scores[0]!.logprob === undefined, "no logprob for the prompt's first token", quote(scores[0]!.logprob));
      scores.slice(1).forEach(demandLogprob);
    }
  }),
  featureRule(Feature.TEMPLATE_VARIABLES, BASICS, async (trial) => {
    if (!trial.subject.takesText) throw new Skip("only for a worker that takes text");
    const chat = { messages: [{ role: "user", content: STORY }], templateVariables: '{"enable_thinking":false}' };
    await trial.ask({ input: { case: "chat", value: chat } });
  }),
  featureRule(Feature.CONTINUE_FINAL_MESSAGE, BASICS, async (trial) => {
    if (!trial.subject.takesText) throw new Skip("only for a worker that takes text");
    const messages = [
      { role: "user", content: STORY },
      { role: "assistant", content: "Long ago, and far" },
    ];
    await trial.ask({ input: { case: "chat", value: { messages, continueFinalMessage: true } } });
  }),
];

function demandScoresOf(tokens: readonly number[], scores: readonly TokenScore[]): void {
  const scored = scores.map(({ tokenId }) => tokenId);
  demand(scored.join() === tokens.join(), `a score for each of ${quote(tokens)}`, `scores for ${quote(scored)}`);
}

function demandLogprob({ logprob }: TokenScore): void {
  demand(
    logprob !== undefined && logprob >= -9999 && logprob <= MAX_LOGPROB,
    "a logprob from -9999 to 0",
    quote(logprob),
  );
}

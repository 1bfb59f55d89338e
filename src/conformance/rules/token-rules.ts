import { ErrorCode, FinishReason } from "../../gen/stator/v1/generate_pb.js";
import { Feature } from "../../gen/stator/v1/model_card_pb.js";
import type { Reply } from "../reply.js";
import { BASICS, type Rule, rule } from "../rule.js";
import { type Changes, freshTokens, type Trial, tokensInput } from "../trial.js";
import { demand, Skip } from "../verdict.js";

/** A longer prompt takes a CPU too long, and pushes too much out of the cache. */
const MAX_FILLED_CONTEXT = 1024;
/** Such a prompt still fits in the 4 MiB that gRPC servers take by default. */
const MAX_SENT_CONTEXT = 2_000_000;

/** What a worker that takes tokens must do with one request. */
export const TOKEN_RULES: Rule[] = [
  rule("max-tokens", BASICS, async (trial) => {
    trial.needTokens();
    for (const maxTokens of [1, 5]) demandLength(await trial.ask({ maxTokens }), maxTokens);
  }),
  rule("stop-tokens", BASICS, async (trial) => {
    trial.needTokens();
    // Several, so that one still comes if rounding changes the answer.
    const stopTokenIds = [...new Set((await trial.reference()).tokens.slice(2))];
    if (!endsAtFirstOf(stopTokenIds, await trial.ask({ maxTokens: 16, stopTokenIds }))) {
      const reply = await trial.ask({ maxTokens: 16, stopTokenIds });
      demand(endsAtFirstOf(stopTokenIds, reply), "the greedy answer again, up to a stop token", `${reply}`);
    }
  }),
  rule("end-tokens", [...BASICS, "max-tokens"], async (trial) => {
    trial.needTokens();
    const { stopTokenIds } = trial.needCard();
    const ending = await requestThatEnds(trial);
    const reply = await trial.ask({ ...ending, maxTokens: 24, ignoreEos: false });
    if (!endsAtFirstOf(stopTokenIds, reply)) throw new Skip("the model picked no end token");
    const maxTokens = reply.tokens.length + 2;
    demandLength(await trial.ask({ ...ending, maxTokens }), maxTokens, " with ignore_eos");
  }),
  rule("sampling", BASICS, async (trial) => {
    trial.needTokens();
    const answers = new Set<string>();
    for (const seed of [1n, -2n, 2n ** 62n + 3n])
      answers.add((await trial.ask({ maxTokens: 6, sampling: { temperature: 2, seed } })).content);
    demand(answers.size > 1, "different answers for three seeds at temperature 2", `${[...answers]} each time`);
  }),
  rule("bad-input", [...BASICS, "error-isolation"], async (trial) => {
    trial.needTokens();
    // An id past the vocabulary is not tried: unchecked, it can wreck a GPU's context for the whole process.
    await demandRefusal(trial, "no prompt", { case: undefined });
    await demandRefusal(trial, "a prompt of no tokens", tokensInput([]));
    await demandRefusal(trial, "text in place of tokens", { case: "text", value: "Hello" });
  }),
  rule("context-overflow", [...BASICS, "error-isolation", "card"], async (trial) => {
    trial.needTokens();
    const { contextLength } = trial.needCard();
    if (contextLength > MAX_SENT_CONTEXT) throw new Skip(`needs a context of at most ${MAX_SENT_CONTEXT} tokens`);
    await demandRefusal(trial, `a prompt of ${contextLength} tokens`, tokensInput(freshTokens(contextLength)));
  }),
  rule("context-end", [...BASICS, "max-tokens", "card"], async (trial) => {
    const { contextLength } = trial.needCard();
    if (contextLength > MAX_FILLED_CONTEXT) throw new Skip(`needs a context of at most ${MAX_FILLED_CONTEXT} tokens`);
    const reply = await trial.ask({ input: tokensInput(freshTokens(contextLength - 2)), maxTokens: 8 });
    demandLength(reply, 2, " where the context has room for 2");
  }),
];

function demandLength(reply: Reply, count: number, when = ""): void {
  const isRight = reply.tokens.length === count && reply.reason === FinishReason.LENGTH;
  demand(isRight, `${count} tokens and the finish LENGTH${when}`, `${reply}`);
}

/** False if none of `ids` came, and the answer ran to its limit. */
function endsAtFirstOf(ids: readonly number[], reply: Reply): boolean {
  const index = reply.tokens.findIndex((token) => ids.includes(token));
  if (index < 0 && reply.reason === FinishReason.LENGTH) return false;
  const isRight = index >= 0 && index === reply.tokens.length - 1 && reply.reason === FinishReason.STOP;
  demand(isRight, `the first of the tokens ${ids.join(", ")} to be sent, and then the finish STOP`, `${reply}`);
  return true;
}

async function requestThatEnds(trial: Trial): Promise<Changes> {
  const { stopTokenIds, features } = trial.needCard();
  if (stopTokenIds.length === 0) throw new Skip("the card has no stop_token_ids");
  if (features.includes(Feature.LOGIT_BIAS)) return { sampling: { logitBias: { [stopTokenIds[0]!]: 100 } } };
  const tokenizer = trial.needTokenizer();
  if (!tokenizer.hasChatTemplate) return {};
  return {
    input: tokensInput(await tokenizer.encodeChat([{ role: "user", content: "What is the capital of France?" }])),
  };
}

async function demandRefusal(trial: Trial, what: string, input: Changes["input"] & {}): Promise<void> {
  const stream = trial.open();
  const expected = `the error INVALID_ARGUMENT for ${what}`;
  const reply = await stream.ended(stream.start(trial.request({ input })), expected);
  demand(reply.errorCode === ErrorCode.INVALID_ARGUMENT, expected, `${reply}`);
}

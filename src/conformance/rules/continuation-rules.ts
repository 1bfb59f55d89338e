import { quote } from "../../common/stator-error.js";
import { BASICS, type Rule, rule } from "../rule.js";
import type { Changes, Trial } from "../trial.js";
import { demand, Skip } from "../verdict.js";

const CUTS = [3, 5, 7, 9, 11];
/** Rounding differs between a prompt and a decoded token, and can turn a near tie. */
const MIN_AGREEING_CUTS = 3;

export const CONTINUATION_RULES: Rule[] = [
  rule("continuation", [...BASICS, "max-tokens"], async (trial) => {
    await demandContinuation(trial, (await trial.reference()).tokens);
  }),
  rule("seeded-continuation", [...BASICS, "continuation"], async (trial) => {
    const sampling = { temperature: 1.5, seed: 7n };
    const { tokens } = await trial.ask({ maxTokens: 12, sampling });
    if (!agrees(await nextTokens(trial, tokens, { sampling }), tokens))
      throw new Skip("optional: a moved answer gets other draws");
  }),
  rule("resume", BASICS, async (trial) => {
    if (!trial.needCard().resumable) throw new Skip("optional: the card is not resumable");
    const whole = await trial.ask({ maxTokens: 12, ignoreEos: true });
    const route = whole.outputs[0]!.route;
    demand(route && whole.tokens.length === 12, "a route on the first output, and 12 token ids", `${whole}`);
    const resume = { tokenIds: whole.tokens.slice(0, 5), fingerprint: route.fingerprint };
    const rest = await trial.ask({ maxTokens: 12, ignoreEos: true, resume });
    demand(rest.tokens.length === 7, "the 7 tokens that follow the 5 in resume", `${rest}`);
  }),
];

/** `answer` is the greedy one to the usual prompt with `changes`, and has at least 12 tokens. */
export async function demandContinuation(trial: Trial, answer: number[], changes: Changes = {}): Promise<void> {
  const next = await nextTokens(trial, answer, changes);
  const wanted = quote(CUTS.map((cut) => answer[cut]));
  const expected = `at least ${MIN_AGREEING_CUTS} of ${wanted} as the next tokens of an answer cut at ${quote(CUTS)}`;
  demand(agrees(next, answer), expected, quote(next));
}

/** What the worker goes on with at each cut. */
async function nextTokens(trial: Trial, answer: number[], changes: Changes): Promise<number[]> {
  const next: number[] = [];
  for (const cut of CUTS) {
    const reply = await trial.ask({ ...changes, input: trial.continuing(answer.slice(0, cut)), maxTokens: 2 });
    demand(reply.tokens.length === 2, `2 new tokens, with max_tokens 2 and generated_count ${cut}`, `${reply}`);
    next.push(reply.tokens[0]!);
  }
  return next;
}

function agrees(next: number[], answer: number[]): boolean {
  return CUTS.filter((cut, index) => next[index] === answer[cut]).length >= MIN_AGREEING_CUTS;
}

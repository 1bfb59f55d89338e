import { quote } from "../../common/stator-error.js";
import { FinishReason, ToolChoice } from "../../gen/stator/v1/generate_pb.js";
import { Feature } from "../../gen/stator/v1/model_card_pb.js";
import type { Reply } from "../reply.js";
import { BASICS, featureRule, type Rule } from "../rule.js";
import type { Trial } from "../trial.js";
import { demand, Skip } from "../verdict.js";
import { demandContinuation } from "./continuation-rules.js";

/** No model writes it unasked, it takes several tokens, and it leaves no room for endless white space. */
const VALUE = '"zq7-stator"';
const SCHEMA = `{"type":"string","enum":[${VALUE}]}`;
const AS_VALUE = { maxTokens: 40, constraint: { form: { case: "jsonSchema" as const, value: SCHEMA } } };

export const CONSTRAINT_RULES: Rule[] = [
  featureRule(Feature.JSON_SCHEMA, BASICS, async (trial) => demandText(trial, await trial.ask(AS_VALUE), VALUE)),
  featureRule(Feature.TAGGED_SCHEMAS, BASICS, async (trial) => {
    const tags = [{ begin: "<a>", jsonSchema: SCHEMA, end: "</a>" }];
    const form = { case: "tagged" as const, value: { trigger: "<a", tags, required: true, single: true } };
    demandText(trial, await trial.ask({ maxTokens: 40, constraint: { form } }), `<a>${VALUE}</a>`);
  }),
  featureRule(Feature.TAG_LISTS, BASICS, async (trial) => {
    const jsonSchema = `{"type":"object","properties":{"k":${SCHEMA}},"required":["k"]}`;
    const tags = [{ begin: "<a>", jsonSchema, end: "</a>" }];
    const value = { begin: "[", tags, end: "]", single: true, members: { open: "{key}=" } };
    const reply = await trial.ask({ maxTokens: 40, constraint: { form: { case: "tagList", value } } });
    demandText(trial, reply, `[<a>k=${VALUE}</a>]`);
  }),
  featureRule(Feature.DELAYED_CONSTRAINT, [...BASICS, "feature-json-schema"], async (trial) => {
    trial.needTokens();
    const afterTokenId = (await trial.reference()).tokens[0]!;
    const reply = await trial.ask({ ...AS_VALUE, constraint: { ...AS_VALUE.constraint, afterTokenId } });
    const index = reply.tokens.indexOf(afterTokenId);
    demand(index >= 0, `the greedy token ${afterTokenId} before the constraint begins`, `${reply}`);
    demandText(trial, reply, VALUE, reply.tokens.slice(index + 1));
  }),
  featureRule(Feature.REPLAY, [...BASICS, "continuation"], async (trial) => {
    trial.needTokens();
    const { passed } = trial.subject;
    if (passed.has("feature-penalties")) {
      const sampling = { presencePenalty: -2, frequencyPenalty: -2 };
      await demandContinuation(trial, (await trial.ask({ maxTokens: 12, sampling })).tokens, { sampling });
    } else if (!passed.has("feature-json-schema")) throw new Skip("needs penalties or a schema to replay");
    if (!passed.has("feature-json-schema")) return;
    const begun = (await trial.ask({ ...AS_VALUE, maxTokens: 3 })).tokens;
    const rest = await trial.ask({ ...AS_VALUE, input: trial.continuing(begun) });
    demandText(trial, rest, VALUE, [...begun, ...rest.tokens]);
  }),
  featureRule(Feature.TOOLS, BASICS, async (trial) => {
    if (!trial.subject.takesText) throw new Skip("only for a worker that takes text");
    const tools = [
      { name: "note", parameters: `{"type":"object","properties":{"word":${SCHEMA}},"required":["word"]}` },
    ];
    const chat = { messages: [{ role: "user", content: "Make a note." }], tools, toolChoice: ToolChoice.REQUIRED };
    const reply = await trial.ask({
      input: { case: "chat", value: { ...chat, singleToolCall: true } },
      maxTokens: 128,
    });
    const pieces = reply.outputs.flatMap(({ toolCalls }) => toolCalls);
    demand(pieces[0]?.name === "note" && pieces[0].id, "a call of the required tool, with an id", `${reply}`);
    const json = pieces.map((piece) => piece.arguments).join("");
    demand(withoutSpace(json).includes(`"word":${VALUE}`), "arguments that fit the tool's schema", quote(json));
  }),
];

function demandText(trial: Trial, reply: Reply, expected: string, tokens: readonly number[] = reply.tokens): void {
  const text = trial.subject.takesText ? reply.text : decode(trial, tokens);
  const isRight = withoutSpace(text) === expected && reply.reason === FinishReason.STOP;
  demand(isRight, `${expected} and the finish STOP`, `${quote(text)} and the finish ${FinishReason[reply.reason!]}`);
}

function decode(trial: Trial, tokens: readonly number[]): string {
  const detokenizer = trial.needTokenizer().createDetokenizer([]);
  const { stopTokenIds } = trial.needCard();
  return tokens.map((token) => (stopTokenIds.includes(token) ? "" : detokenizer.push(token))).join("");
}

function withoutSpace(text: string): string {
  return text.replace(/\s/g, "");
}

// The rules for a worker that embeds or reranks.
import { create } from "@bufbuild/protobuf";
import { CONTEXT_EXCEEDED, Code, quote, type StatorError } from "../../common/stator-error.js";
import { InputType, Truncation } from "../../gen/stator/v1/embed_pb.js";
import { TokensSchema } from "../../gen/stator/v1/generate_pb.js";
import { ModelKind } from "../../gen/stator/v1/model_card_pb.js";
import { type Rows, rowAt } from "../../rpc/embed/rows.js";
import { type RowChanges, type RowKind, RowTrial } from "../row-trial.js";
import { type Rule, rule } from "../rule.js";
import { enlarged, refusalOf, skipIfUnserved } from "../trial.js";
import { demand, Skip } from "../verdict.js";

/** Unlike in meaning and in length, and in no order of length. Short enough for any context. */
const SAMPLES = [
  "Bread needs flour.",
  "Paris is a city in the north of France.",
  "Yes",
  "Où? 東京 🙂",
  "Paris lies here.",
];
/** Two subjects, of which a long text has one after the other. Only the first answers the query. */
const [HEAD, TAIL] = ["Paris is in France. ", "Cows eat wet grass. "];
/** The most that a gateway sends in a part. */
const PART_INPUTS = 128;
/** Batching changes how a quantized model rounds. This is the share of the distance between unlike texts that it may cost. */
const TOLERANCE = 0.15;
/** Filling a longer context would take a model on a CPU too long. */
const MAX_FILLED_CONTEXT = 1024;
const MAX_PROMPT_NAMES = 8;

export const EMBED_RULES: Rule[] = [
  ...sharedRules("embed", ModelKind.EMBEDDINGS, "texts"),
  rowRule("embed-prompts", ModelKind.EMBEDDINGS, ["embed"], async (rows) => {
    const names = rows.trial.subject.card?.promptNames.slice(0, MAX_PROMPT_NAMES) ?? [];
    for (const inputType of [InputType.QUERY, InputType.DOCUMENT]) await rows.ask([HEAD], { inputType });
    for (const promptName of names) await rows.ask([HEAD], { promptName });
  }),
  rowRule("embed-foreign-tokens", ModelKind.EMBEDDINGS, ["embed"], async (rows) => {
    // The second is "hello world" to tiktoken, as LangChain sends it.
    for (const ids of [[2 ** 31 - 1], [15_339, 1917]]) {
      const call = rows.ask([], {
        tokens: [create(TokensSchema, { ids })],
        checkTokens: true,
      });
      const refusal = await refusalOf(call.catch(skipIfUnserved("tokens")), `the ids [${ids}]`);
      demandField(refusal, "tokens[0]");
    }
  }),
];

export const RERANK_RULES: Rule[] = [
  ...sharedRules("rerank", ModelKind.RERANK, "documents"),
  rowRule("rerank-document-limit", ModelKind.RERANK, ["rerank-batch"], async (rows) => {
    const long = await rows.ask([HEAD + TAIL.repeat(20)], { maxTokensPerDoc: 3, truncation: Truncation.END });
    const short = await rows.ask([HEAD]);
    const got = `${long.promptTokens} tokens, and ${short.promptTokens} for one sentence`;
    demand(long.promptTokens < short.promptTokens, "only max_tokens_per_doc tokens of a document to be read", got);
  }),
];

function sharedRules(name: string, kind: RowKind, field: string): Rule[] {
  const own = (suffix: string, need: string, check: (rows: RowTrial) => Promise<void>): Rule =>
    rowRule(`${name}-${suffix}`, kind, [need], check);
  return [
    rowRule(name, kind, [], async (rows) => {
      for (const { promptTokens } of await eachAlone(rows)) demand(promptTokens > 0, "prompt_tokens above 0", "0");
    }),
    own("batch", name, async (rows) => {
      const picks = Array.from({ length: PART_INPUTS }, (_, at) => (at + Math.floor(at / 7)) % SAMPLES.length);
      demandAsAlone(await eachAlone(rows), picks, await rows.ask(textsAt(picks), { bulk: true }));
    }),
    own("concurrency", `${name}-batch`, async (rows) => {
      const alone = await eachAlone(rows);
      const parts = [[0, 1], [2], [3, 4, 0]];
      const results = await Promise.all(parts.map((picks) => rows.ask(textsAt(picks), { bulk: picks.length > 1 })));
      for (const [at, picks] of parts.entries()) demandAsAlone(alone, picks, results[at]!);
    }),
    own("empty-text", name, async (rows) => {
      await rows.ask([HEAD, ""]).catch((error: StatorError) => {
        if (error.code !== Code.InvalidArgument) throw error;
      });
    }),
    own("large-messages", name, async (rows) => {
      await rows.send(enlarged(rows.request([HEAD])));
    }),
    own("overflow", name, async (rows) => {
      const refuses = async (limit: number, changes?: RowChanges): Promise<void> => {
        const refusal = await refusalOf(
          rows.ask(["Yes", wordsPast(limit)], changes).catch(skipIfUnserved("max_tokens")),
          `an input of over ${limit} tokens`,
        );
        demandField(refusal, `${field}[1]`);
        demand(
          refusal.reason === CONTEXT_EXCEEDED,
          `the reason ${CONTEXT_EXCEEDED} in a trailer`,
          quote(refusal.reason),
        );
      };
      const { promptTokens: maxTokens } = await rows.ask([HEAD]);
      await refuses(maxTokens, { maxTokens });
      const contextLength = rows.trial.subject.card?.contextLength;
      if (contextLength) await refuses(contextLength);
    }),
    own("truncation", `${name}-batch`, async (rows) => {
      const { promptTokens: maxTokens } = await rows.ask([HEAD + HEAD]);
      await checkTruncation(rows, maxTokens, { maxTokens });
      const contextLength = rows.trial.subject.card?.contextLength;
      if (contextLength && contextLength <= MAX_FILLED_CONTEXT) await checkTruncation(rows, contextLength, {});
    }),
  ];
}

function rowRule(name: string, kind: RowKind, needs: string[], check: (rows: RowTrial) => Promise<void>): Rule {
  return rule(name, needs, (trial) => check(new RowTrial(trial, kind)));
}

async function checkTruncation(rows: RowTrial, limit: number, changes: RowChanges): Promise<void> {
  const [head, tail] = [HEAD.repeat(limit), TAIL.repeat(limit)];
  for (const [truncation, kept] of [
    [Truncation.END, 0],
    [Truncation.START, 1],
  ] as const) {
    const result = await rows
      .ask([head, tail, head + tail], { ...changes, truncation })
      .catch(skipIfUnserved("truncation"));
    demand(result.promptTokens <= 3 * limit, `at most ${limit} tokens of each of 3 inputs`, `${result.promptTokens}`);
    const [toKept, toDropped] = [kept, 1 - kept].map((at) => distance(rowAt(result, 2), rowAt(result, at)));
    if (toKept === toDropped) throw new Skip("the model gives unlike texts the same result");
    const [wanted, other] = kept === 0 ? ["start", "end"] : ["end", "start"];
    demand(
      toKept! < toDropped!,
      `TRUNCATION_${Truncation[truncation]} to keep a text's ${wanted}`,
      `a result nearer to that of its ${other}`,
    );
  }
}

/** Each sample in a call of its own, one after another, so that no two share a batch. */
async function eachAlone(rows: RowTrial): Promise<Rows[]> {
  const results: Rows[] = [];
  for (const text of SAMPLES) results.push(await rows.ask([text]));
  return results;
}

function demandAsAlone(alone: Rows[], picks: number[], together: Rows): void {
  const spread = Math.max(...alone.flatMap((first) => alone.map((second) => distance(first.values, second.values))));
  demand(spread > 0, "unlike texts to have unlike results", "the same for all");
  for (const [at, pick] of picks.entries()) {
    const share = distance(rowAt(together, at), alone[pick]!.values) / spread;
    demand(
      share <= TOLERANCE,
      `input ${at} of ${picks.length} to have the result that it has alone`,
      `one that is off by ${Math.round(100 * share)}% of the distance between unlike texts`,
    );
  }
  const tokens = picks.reduce((sum, pick) => sum + alone[pick]!.promptTokens, 0);
  demand(together.promptTokens === tokens, `prompt_tokens of ${tokens}, without padding`, `${together.promptTokens}`);
}

/** A gateway finds the input at fault by the start of the message. */
function demandField({ message }: StatorError, field: string): void {
  demand(message.startsWith(field), `a message that begins with ${field}`, quote(message));
}

const textsAt = (picks: number[]): string[] => picks.map((pick) => SAMPLES[pick]!);
const wordsPast = (limit: number): string => "word ".repeat(limit + 1);

function distance(first: Float32Array, second: Float32Array): number {
  return Math.sqrt(first.reduce((sum, value, at) => sum + (value - second[at]!) ** 2, 0));
}

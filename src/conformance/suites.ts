// Which rules hold for which worker.

import type { DescMethod } from "@bufbuild/protobuf";
import { settlesWithin, withAbortScope } from "../common/abort.js";
import { EmbedService } from "../gen/stator/v1/embed_pb.js";
import { GenerateService } from "../gen/stator/v1/generate_pb.js";
import { ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { TranscribeService } from "../gen/stator/v1/transcribe_pb.js";
import { kindsOf } from "../request/model-kinds.js";
import { RowTrial } from "./row-trial.js";
import type { Rule } from "./rule.js";
import { CACHE_RULES } from "./rules/cache-rules.js";
import { CONSTRAINT_RULES } from "./rules/constraint-rules.js";
import { CONTINUATION_RULES } from "./rules/continuation-rules.js";
import { FEATURE_RULES } from "./rules/feature-rules.js";
import { EMBED_RULES, RERANK_RULES } from "./rules/row-rules.js";
import { DISCONNECT_RULE, SERVICE_RULES, STATUS_RULE, TOKENIZER_RULE } from "./rules/service-rules.js";
import { SHARING_RULES } from "./rules/sharing-rules.js";
import { LAST_OUTPUT_RULE, STREAM_RULES } from "./rules/stream-rules.js";
import { TOKEN_RULES } from "./rules/token-rules.js";
import { hear, requestOf, TRANSCRIBE_RULES } from "./rules/transcribe-rules.js";
import { STORY, type Subject, Trial } from "./trial.js";
import { Breach } from "./verdict.js";

/** The rules for one kind of work. A worker that does several is held to each suite. */
export interface Suite {
  kinds: readonly ModelKind[];
  /** What a gateway calls for that work. */
  method: DescMethod;
  rules: readonly Rule[];
  /** A small request of that kind. */
  ask(trial: Trial): Promise<unknown>;
}

const GENERATE: Suite = {
  kinds: [ModelKind.CHAT, ModelKind.COMPLETIONS],
  method: GenerateService.method.generate,
  rules: [
    ...SERVICE_RULES,
    TOKENIZER_RULE,
    ...STREAM_RULES,
    ...SHARING_RULES,
    STATUS_RULE,
    DISCONNECT_RULE,
    ...TOKEN_RULES,
    ...CONTINUATION_RULES,
    ...FEATURE_RULES,
    ...CONSTRAINT_RULES,
    ...CACHE_RULES,
    LAST_OUTPUT_RULE,
  ],
  // A refusal is no sign of Generate, since a worker of another kind may serve it only to refuse.
  ask: (trial) => Promise.any([trial.ask(), trial.ask({ input: trial.textInput(STORY) })]),
};

const OTHERS: readonly Suite[] = [
  {
    kinds: [ModelKind.EMBEDDINGS],
    method: EmbedService.method.embed,
    rules: [...SERVICE_RULES, STATUS_RULE, ...EMBED_RULES],
    ask: (trial) => new RowTrial(trial, ModelKind.EMBEDDINGS).ask([STORY]).catch(unlessBreach),
  },
  {
    kinds: [ModelKind.RERANK],
    method: EmbedService.method.rerank,
    rules: [...SERVICE_RULES, STATUS_RULE, ...RERANK_RULES],
    ask: (trial) => new RowTrial(trial, ModelKind.RERANK).ask([STORY]).catch(unlessBreach),
  },
  {
    kinds: [ModelKind.TRANSCRIPTION],
    method: TranscribeService.method.transcribe,
    rules: [...SERVICE_RULES, STATUS_RULE, ...TRANSCRIBE_RULES],
    ask: (trial) => hear(trial, requestOf(trial)).catch(unlessBreach),
  },
];

export const SUITES: readonly Suite[] = [GENERATE, ...OTHERS];

export function rulesOf(suites: readonly Suite[]): Rule[] {
  return [...new Set(suites.flatMap(({ rules }) => rules))];
}

/** By the card, or else by what the worker answers. One that shows no other kind is held to the rules of Generate. */
export async function suitesFor(subject: Subject, timeoutMs: number): Promise<Suite[]> {
  const answered = async (suites: readonly Suite[]): Promise<Suite[]> => {
    const verdicts = await Promise.all(suites.map((suite) => answers(suite, subject, timeoutMs)));
    return suites.filter((_, at) => verdicts[at]);
  };
  const { card } = subject;
  const suites = card
    ? SUITES.filter(({ kinds }) => kindsOf(card).some((kind) => kinds.includes(kind)))
    : await answered(OTHERS);
  if (suites.length === 0) return [GENERATE];
  return card ? suites : [...(await answered([GENERATE])), ...suites];
}

function answers({ ask }: Suite, subject: Subject, timeoutMs: number): Promise<boolean> {
  return withAbortScope(undefined, async ({ signal }) => {
    const outcome = ask(new Trial(subject, signal)).then(
      () => true,
      () => false,
    );
    return (await settlesWithin(outcome, timeoutMs)) && outcome;
  });
}

/** A response of the wrong shape still shows what the worker does. */
function unlessBreach(error: unknown): void {
  if (!(error instanceof Breach)) throw error;
}

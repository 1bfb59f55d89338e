import { invalid, type StatorError } from "../common/stator-error.js";
import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";

const GENERATING_KINDS = [ModelKind.CHAT, ModelKind.COMPLETIONS];

/** What a model of each kind does, for messages. */
const DEEDS: Partial<Record<ModelKind, string>> = {
  [ModelKind.CHAT]: "takes chat messages",
  [ModelKind.COMPLETIONS]: "takes a prompt to complete",
  [ModelKind.EMBEDDINGS]: "makes embeddings",
  [ModelKind.RERANK]: "reranks documents",
  [ModelKind.TRANSCRIPTION]: "transcribes recordings",
};

type Kinds = Pick<ModelCard, "kinds">;

export function kindsOf({ kinds }: Kinds): ModelKind[] {
  return kinds.length > 0 ? kinds : GENERATING_KINDS;
}

export function takesKind(card: Kinds, kind: ModelKind): boolean {
  return kindsOf(card).includes(kind);
}

export function isGenerating(kind: ModelKind): boolean {
  return GENERATING_KINDS.includes(kind);
}

/** Whether it answers Generate at all. */
export function generates(card: Kinds): boolean {
  return kindsOf(card).some(isGenerating);
}

/** As HTTP spells it, such as "embeddings". */
export function kindName(kind: ModelKind): string {
  return ModelKind[kind]?.toLowerCase() ?? String(kind);
}

/** The error for asking a model for what it does not do. `others` name the models that do. */
export function wrongKind(card: ModelCard, wanted: ModelKind, others: readonly string[] = []): StatorError {
  const deeds = generates(card) && !isGenerating(wanted) ? ["generates text"] : kindsOf(card).map((own) => DEEDS[own]);
  const hint = others.length > 0 ? `, such as ${JSON.stringify(others[0])}` : "";
  const error = invalid("model", `must be one that ${DEEDS[wanted]}${hint}`, card.name);
  error.message += `, which only ${deeds.filter(Boolean).join(" and ") || "does other work"}`;
  return error;
}

import { invalid, type StatorError } from "../common/stator-error.js";
import type { MediaKind } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelInput, ModelKind, type RequestCounts } from "../gen/stator/v1/model_card_pb.js";
import { adaptedFingerprint } from "../kv/cache-key.js";
import type { Peer } from "../mesh/peer.js";
import { type Need, refusalOf, unmetNeed } from "../request/features.js";
import { takesKind } from "../request/model-kinds.js";
import { promptTooLong } from "../request/request-rules.js";
import { isWithinLimits, pastLimit } from "../request/worker-limits.js";

/** All that decides which workers may take a request. A part that is absent or empty asks for nothing. */
export interface Requirements {
  /** The name on a worker's card, or that of one of its adapters. */
  model?: string | undefined;
  /** Served names or aliases. It limits which model may be asked for, and filters no worker. */
  allowedModels?: readonly string[] | undefined;
  /** What the client sent. Absent where the caller has only tokens, which no processor takes. */
  input?: { kind: ModelKind; media: MediaKind | undefined } | undefined;
  /** As `fingerprintOf` gives it. */
  fingerprint?: string | undefined;
  /** The id of the one worker or rank that will do. */
  workerId?: string | undefined;
  needs?: readonly Need[] | undefined;
  counts?: RequestCounts | undefined;
  /** The prompt and the answer so far. A worker must have room for one more token. */
  tokenCount?: number | undefined;
  /** Ids of workers or of single ranks. */
  excluded?: ReadonlySet<string> | undefined;
}

interface Filter {
  passes(card: ModelCard, requirements: Requirements, worker: Peer): boolean;
  /** The error when none of `cards` passes. Without one, the request waits for a worker that does. */
  refusal?(cards: ModelCard[], requirements: Requirements): StatorError;
}

/** A processor (a `resumable` card) checks the fingerprint and the pin itself, against the workers behind it. */
const FILTERS: readonly Filter[] = [
  { passes: (card, { model }) => !model || servesName(card, model) },
  { passes: takesInput },
  {
    passes: (card, { fingerprint, model }) =>
      !fingerprint || card.resumable || fingerprintOf(card, model) === fingerprint,
  },
  {
    passes: (card, { workerId }, worker) => !workerId || card.resumable || (worker.ready && worker.isNamed(workerId)),
    refusal: (_, { workerId }) => noSuchWorker(workerId!),
  },
  {
    passes: (card, { needs }) => !needs || !unmetNeed(card, needs),
    refusal: ([card], { needs }) => refusalOf(unmetNeed(card!, needs!)!, card!),
  },
  {
    passes: (card, { counts }) => !counts || isWithinLimits(card, counts),
    refusal: ([card], { counts }) => pastLimit(card!, counts!),
  },
  {
    passes: (card, { tokenCount = 0 }) => tokenCount < contextOf(card),
    refusal: (cards, { input, tokenCount }) => {
      const field = input?.kind === ModelKind.COMPLETIONS ? "prompt" : "messages";
      return promptTooLong(field, tokenCount!, Math.max(...cards.map(contextOf)));
    },
  },
  { passes: (_, { excluded }, { id, workerId }) => !excluded?.size || !(excluded.has(id) || excluded.has(workerId)) },
];

/** Whether the worker could take the request if it were ready. */
export function canServe(worker: Peer, requirements: Requirements): boolean {
  const card = worker.instance.card!;
  return FILTERS.every(({ passes }) => passes(card, requirements, worker));
}

/** Why none of the workers can ever take the request. Undefined if one can, or if a wait might bring one. */
export function whyNoneCanServe(workers: readonly Peer[], requirements: Requirements): StatorError | undefined {
  if (workers.length === 0) return undefined;
  let left = workers;
  for (const { passes, refusal } of FILTERS) {
    const cards = left.map(({ instance }) => instance.card!);
    left = left.filter((worker, index) => passes(cards[index]!, requirements, worker));
    if (left.length === 0) return refusal?.(cards, requirements);
  }
  return undefined;
}

/** What a client quotes to continue an answer of `model` on workers like this one. */
export function fingerprintOf(card: ModelCard, model?: string): string {
  const { interchangeGroup, fingerprint } = card;
  return adaptedFingerprint(interchangeGroup ? `group:${interchangeGroup}` : fingerprint, digestOf(card, model));
}

/** Whether `name` is the card's own, or that of one of its adapters. */
export function servesName(card: ModelCard, name: string): boolean {
  return card.name === name || digestOf(card, name) !== undefined;
}

/** Undefined unless `name` is one of the card's adapters. */
export function digestOf({ adapters }: ModelCard, name: string | undefined): string | undefined {
  return adapters.length === 0 ? undefined : adapters.find((adapter) => adapter.name === name)?.digest;
}

export function noSuchWorker(workerId: string): StatorError {
  return invalid("worker_id", "must name a ready worker of the model", workerId);
}

function takesInput(card: ModelCard, { input, model }: Requirements): boolean {
  if (!input) return !card.resumable;
  const { kind, media } = input;
  if (!takesKind(card, kind)) return false;
  if (card.input === ModelInput.TEXT) return media === undefined || card.media.includes(media);
  if (media !== undefined) return card.relayedMedia.includes(media) && !digestOf(card, model);
  // A multimodal model's template needs a processor even for a chat that is all text.
  return kind !== ModelKind.CHAT || card.media.length === 0;
}

/** A worker that takes text need not state one. */
function contextOf({ contextLength }: ModelCard): number {
  return contextLength || Number.POSITIVE_INFINITY;
}

import { toJsonString } from "@bufbuild/protobuf";
import { Feature, type ModelCard, ModelCardSchema } from "../gen/stator/v1/model_card_pb.js";
import { hasFeature } from "../request/features.js";

const sortKeys = new WeakMap<ModelCard, string>();
const contents = new WeakMap<ModelCard, string>();

/**
 * One card that stands for interchangeable workers, whatever order they joined in. Where their defaults or tool
 * formats differ it has those of the card that sorts first. It has the longest context, every end token and kind of media,
 * and an adapter of every name.
 */
export function sharedCard(cards: readonly ModelCard[]): ModelCard {
  const card = { ...cards.reduce((first, other) => (sortKeyOf(other) < sortKeyOf(first) ? other : first)) };
  card.contextLength = Math.max(...cards.map(({ contextLength }) => contextLength));
  card.stopTokenIds = [...new Set(cards.flatMap(({ stopTokenIds }) => stopTokenIds))];
  card.relayedMedia = [...new Set(cards.flatMap(({ relayedMedia }) => relayedMedia))];
  card.adapters = [...new Map(cards.flatMap(({ adapters }) => adapters.map((one) => [one.name, one]))).values()];
  // A default that some members cannot apply would keep every request from them, so it is left out.
  if (card.samplingDefaults && !cards.every(({ features }) => features.includes(Feature.PENALTIES))) {
    const { presencePenalty, frequencyPenalty, repetitionPenalty, ...others } = card.samplingDefaults;
    const keepsRepetition = cards.every((each) => hasFeature(each, Feature.REPETITION_PENALTY));
    card.samplingDefaults = keepsRepetition ? { ...others, repetitionPenalty } : others;
  }
  return card;
}

/** Equal for equal cards. */
export function contentOf(card: ModelCard): string {
  if (!contents.has(card)) contents.set(card, toJsonString(ModelCardSchema, card));
  return contents.get(card)!;
}

function sortKeyOf(card: ModelCard): string {
  // A context and a capacity are sized by their host, and adapters come and go. None may decide whose defaults apply.
  if (!sortKeys.has(card))
    sortKeys.set(card, toJsonString(ModelCardSchema, { ...card, contextLength: 0, capacity: undefined, adapters: [] }));
  return sortKeys.get(card)!;
}

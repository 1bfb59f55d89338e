import type { SamplingSettings } from "../../request/sampling-rules.js";

/** Below this, dividing by the temperature only adds rounding noise to a greedy choice. */
const GREEDY_TEMPERATURE = 1e-5;
/** A token this far below the best, in nats, has under 1e-10 of its weight. */
const NEGLIGIBLE_LOG_WEIGHT = -23;
const HEAD_LOG_WEIGHT = -8;
const LEAST_FLOAT = -3e38;

/** The model gave a row of logits that no token can be picked from. It fails that row's request alone. */
export class BrokenLogits extends Error {
  constructor(logit: number) {
    super(`the model produced a logit of ${logit}`);
  }
}

/**
 * Picks the token at `position` of a sequence. Filters apply in the order temperature, top-k, top-p, min-p.
 *
 * The draw is Gumbel-max, with noise that depends only on (seed, position, token id). Any worker can therefore
 * continue an answer, and rounding differences between batch shapes almost never change the choice, as they would
 * with a walk along the cumulative distribution. onnx/cuda/kernels.cu makes the same draw on a GPU.
 */
export function sample(logits: Float32Array, settings: SamplingSettings, position: number): number {
  const { temperature, topK, topP, minP } = settings;
  const greedy = isGreedy(settings);
  const keepsAll = greedy || topK === 0 || topK >= logits.length;
  const { values, ids } = keepsAll ? { values: logits, ids: undefined } : topCandidates(logits, topK);
  const best = argmax(values);
  const peak = values[best];
  if (peak === undefined || !Number.isFinite(peak)) throw new BrokenLogits(peak ?? Number.NaN);
  if (greedy) return best;

  const candidates = { values, ids, best, peak, temperature };
  const key = noiseKey(settings.seed, position);
  let winner = draw(candidates, peak + leastLogWeight(minP) * temperature, key);
  // A token is in the nucleus if the likelier ones weigh less than top-p. Redrawing among those likelier than a token
  // outside it, with the same noise, ends at the nucleus's own winner and needs no sort.
  const inNucleus = nucleusTest(candidates, topP);
  while (!inNucleus(values[winner]!)) winner = draw(candidates, justAbove(values[winner]!), key);
  return ids ? ids[winner]! : winner;
}

export function isGreedy({ temperature, topK }: SamplingSettings): boolean {
  return temperature < GREEDY_TEMPERATURE || topK === 1;
}

/** How far below the best a token may be and still be drawn, in nats. */
export function leastLogWeight(minP: number): number {
  return Math.max(Math.log(minP), NEGLIGIBLE_LOG_WEIGHT);
}

interface Candidates {
  values: Float32Array;
  /** The token id of each value. Without it, a value's index is its id. */
  ids?: readonly number[] | undefined;
  /** The index of the peak. */
  best: number;
  peak: number;
  temperature: number;
}

/** The first of the largest values. A NaN in front wins, so that a broken model is noticed. */
export function argmax(logits: Float32Array): number {
  let best = 0;
  let peak = logits[0]!;
  for (let id = 1; id < logits.length; id++) {
    if (logits[id]! > peak) {
      peak = logits[id]!;
      best = id;
    }
  }
  return best;
}

// Logits are 32-bit, so a step this small in 64 bits separates `>` from `>=` and nothing else.
const justAbove = (logit: number): number => logit + Math.max(Math.abs(logit) * 1e-12, Number.MIN_VALUE);

/** The `k` largest logits, and any that tie with the last of them, in one pass. */
export function topCandidates(logits: Float32Array, k: number): { values: Float32Array; ids: number[] } {
  // A sorted array is a valid min-heap of the k largest so far. Forbidden tokens must not all tie for a place in it.
  const heap = logits
    .slice(0, k)
    .map((logit) => Math.max(logit, LEAST_FLOAT))
    .sort();
  const contenders = Array.from({ length: k }, (_, id) => id);
  for (let id = nextAtLeast(logits, k, heap[0]!); id < logits.length; id = nextAtLeast(logits, id + 1, heap[0]!)) {
    contenders.push(id);
    replaceLeast(heap, logits[id]!);
  }
  const ids = contenders.filter((id) => logits[id]! >= heap[0]!);
  return { values: Float32Array.from(ids, (id) => logits[id]!), ids };
}

/** Kept apart: the caller's closures would put these variables on the heap, and slow the scan several times over. */
function nextAtLeast(logits: Float32Array, from: number, least: number): number {
  let id = from;
  while (id < logits.length && !(logits[id]! >= least)) id++;
  return id;
}

function replaceLeast(heap: Float32Array, value: number): void {
  let parent = 0;
  for (let child = 1; child < heap.length; child = 2 * parent + 1) {
    if (child + 1 < heap.length && heap[child + 1]! < heap[child]!) child++;
    if (heap[child]! >= value) break;
    heap[parent] = heap[child]!;
    parent = child;
  }
  heap[parent] = value;
}

function nucleusTest(candidates: Candidates, topP: number): (logit: number) => boolean {
  const { peak, temperature } = candidates;
  let total: number | undefined;
  return (logit) => {
    if (topP >= 1 || logit === peak) return true;
    const betters = weightAbove(candidates, logit);
    // The head's weight is a lower bound on the total that settles most draws, and it needs few exponentials.
    if (total === undefined && betters < topP * weightAbove(candidates, peak + HEAD_LOG_WEIGHT * temperature))
      return true;
    total ??= weightAbove(candidates, peak + NEGLIGIBLE_LOG_WEIGHT * temperature);
    return betters < topP * total;
  };
}

function weightAbove({ values, peak, temperature }: Candidates, threshold: number): number {
  let weight = 0;
  for (let index = 0; index < values.length; index++) {
    if (values[index]! > threshold) weight += Math.exp((values[index]! - peak) / temperature);
  }
  return weight;
}

/** The index of the highest noisy score among the values at or above `floor`. */
function draw({ values, ids, best, peak, temperature }: Candidates, floor: number, key: NoiseKey): number {
  const scale = 1 / temperature;
  let winner = best;
  let winningScore = gumbel(noiseBits(key, ids ? ids[best]! : best));
  for (let index = 0; index < values.length; index++) {
    if (values[index]! < floor) continue;
    const bits = noiseBits(key, ids ? ids[index]! : index);
    const logWeight = (values[index]! - peak) * scale;
    // The leading zeros bound the noise from above, which spares nearly every token the two logarithms.
    if (logWeight + (Math.clz32(bits) + 1) * Math.LN2 < winningScore) continue;
    const score = logWeight + gumbel(bits);
    if (score > winningScore) {
      winningScore = score;
      winner = index;
    }
  }
  return winner;
}

interface NoiseKey {
  low: number;
  high: number;
}

export function noiseKey(seed: bigint, position: number): NoiseKey {
  const seedLow = Number(BigInt.asIntN(32, seed));
  const seedHigh = Number(BigInt.asIntN(32, seed >> 32n));
  const low = mix32(mix32(seedLow ^ 0x9e3779b9) + mix32(position ^ mix32(seedHigh + 1)));
  return { low, high: mix32(mix32(seedHigh ^ 0x7f4a7c15) + mix32(seedLow + 1) + Math.imul(position, 0x9e3779b1)) };
}

function noiseBits(key: NoiseKey, id: number): number {
  return mix32(mix32(id ^ key.low) + key.high);
}

function gumbel(bits: number): number {
  return -Math.log(-Math.log1p(-((bits >>> 0) + 0.5) / 2 ** 32));
}

/** A bijection on 32 bits in which every input bit moves about half of the output bits. */
export function mix32(value: number): number {
  let bits = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

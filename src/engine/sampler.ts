import type { SamplingSettings } from "./sampling.js";

/** Below this, dividing by the temperature only adds rounding noise to a greedy choice. */
const GREEDY_TEMPERATURE = 1e-5;
/** A token this far below the best, in nats, has under 1e-10 of its weight. */
const NEGLIGIBLE_LOG_WEIGHT = -23;

/**
 * Picks the token at `position` of a sequence. Filters apply in the order temperature, top-k, top-p, min-p.
 *
 * The draw is Gumbel-max, with noise that depends only on (seed, position, token id). Any worker can therefore
 * continue an answer, and rounding differences between batch shapes almost never change the choice, as they would
 * with a walk along the cumulative distribution.
 */
export function sample(logits: Float32Array, settings: SamplingSettings, position: number): number {
  const best = argmax(logits);
  const peak = logits[best]!;
  if (!Number.isFinite(peak)) throw new Error(`the model produced a logit of ${peak}`);
  const { temperature, topK, topP, minP } = settings;
  if (temperature < GREEDY_TEMPERATURE || topK === 1) return best;

  const key = noiseKey(settings.seed, position);
  const topKFloor = Math.max(kthLargest(logits, topK), peak + NEGLIGIBLE_LOG_WEIGHT * temperature);
  const floor = Math.max(topKFloor, peak + Math.log(minP) * temperature);
  let token = draw(logits, floor, best, temperature, key);
  if (topP >= 1) return token;

  // The nucleus is every token whose betters weigh less than top-p. Redrawing among the betters of a token
  // outside it, with the same noise, ends at the nucleus's own winner and needs no sort.
  const nucleusWeight = topP * weightAbove(logits, justBelow(topKFloor), peak, temperature);
  while (logits[token]! < peak && weightAbove(logits, logits[token]!, peak, temperature) >= nucleusWeight) {
    token = draw(logits, justAbove(logits[token]!), best, temperature, key);
  }
  return token;
}

/** The first of the largest values. A NaN in front wins, so that a broken model is noticed. */
function argmax(logits: Float32Array): number {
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
const justBelow = (logit: number): number => -justAbove(-logit);

function kthLargest(logits: Float32Array, k: number): number {
  if (k === 0 || k >= logits.length) return Number.NEGATIVE_INFINITY;
  // A sorted array is a valid min-heap of the k largest so far.
  const heap = logits.slice(0, k).sort();
  for (let id = k; id < logits.length; id++) {
    const logit = logits[id]!;
    if (logit <= heap[0]!) continue;
    let parent = 0;
    for (let child = 1; child < k; child = 2 * parent + 1) {
      if (child + 1 < k && heap[child + 1]! < heap[child]!) child++;
      if (heap[child]! >= logit) break;
      heap[parent] = heap[child]!;
      parent = child;
    }
    heap[parent] = logit;
  }
  return heap[0]!;
}

function weightAbove(logits: Float32Array, threshold: number, peak: number, temperature: number): number {
  let weight = 0;
  for (let id = 0; id < logits.length; id++) {
    if (logits[id]! > threshold) weight += Math.exp((logits[id]! - peak) / temperature);
  }
  return weight;
}

/** The token with the highest noisy score among those at or above `floor`. */
function draw(logits: Float32Array, floor: number, best: number, temperature: number, key: NoiseKey): number {
  const peak = logits[best]!;
  const scale = 1 / temperature;
  let winner = best;
  let winningScore = gumbel(noiseBits(key, best));
  for (let id = 0; id < logits.length; id++) {
    if (logits[id]! < floor) continue;
    const bits = noiseBits(key, id);
    const logWeight = (logits[id]! - peak) * scale;
    // The leading zeros bound the noise from above, which spares nearly every token the two logarithms.
    if (logWeight + (Math.clz32(bits) + 1) * Math.LN2 < winningScore) continue;
    const score = logWeight + gumbel(bits);
    if (score > winningScore) {
      winningScore = score;
      winner = id;
    }
  }
  return winner;
}

interface NoiseKey {
  low: number;
  high: number;
}

function noiseKey(seed: bigint, position: number): NoiseKey {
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

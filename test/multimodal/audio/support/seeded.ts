import { SAMPLE_RATE } from "../../../../src/multimodal/audio/log-mel.js";

/** Whole numbers from -128 to 127. `make_audio_reference.py` has the same formulas as this file. */
export function seededLevels(name: string, count: number): Float32Array {
  const key = Buffer.from(name).reduce((hash, byte) => (Math.imul(hash, 31) + byte) | 0, 0);
  return new Float32Array(count).map((_, index) => {
    let bits = Math.imul(index, 0x9e3779b1) + key;
    bits = Math.imul(bits ^ (bits >>> 15), 0x2c1b3c6d);
    bits = Math.imul(bits ^ (bits >>> 12), 0x297a2d39);
    return (bits >>> 24) - 128;
  });
}

/** A rising tone that swells and fades, over faint noise. */
export function seededSound(count: number): Float32Array {
  return seededLevels("noise", count).map((level, index) => {
    const time = index / SAMPLE_RATE;
    return 0.5 * Math.cos(2 * Math.PI * (200 * time + 120 * time ** 2)) * Math.cos(5 * time) + level / 8192;
  });
}

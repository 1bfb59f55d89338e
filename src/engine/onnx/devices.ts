export const DEVICES = ["cpu", "webgpu", "cuda"] as const;
export type Device = (typeof DEVICES)[number];

/** Where a model runs. */
export interface Placement {
  device: Device;
  /** Whether the KV cache and attention are on the card too, in f16. Otherwise they stay on the CPU, and all is f32. */
  cacheOnCard: boolean;
}

export const DEVICES = ["cpu", "webgpu", "cuda"] as const;
export type Device = (typeof DEVICES)[number];

/** The device that a model runs on, and whether the KV cache is there too. */
export interface DeviceSetup {
  device: Device;
  /** Whether the KV cache and attention are on the GPU too, in f16. Otherwise they stay on the CPU, and all is f32. */
  cacheOnGpu: boolean;
}

export function defaultPrecision(device: Device = "cpu"): "f16" | "q8" {
  return device === "cuda" ? "f16" : "q8";
}

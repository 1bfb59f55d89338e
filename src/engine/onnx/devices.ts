export const DEVICES = ["cpu"] as const;
export type Device = (typeof DEVICES)[number];

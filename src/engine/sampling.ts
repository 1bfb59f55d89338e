export type { LogitAdjustments, SamplingSettings } from "../request/sampling-rules.js";

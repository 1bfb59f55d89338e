export type { LogitAdjustments, SamplingSettings } from "../model/sampling-rules.js";

export type { SamplingSettings } from "../model/request-rules.js";

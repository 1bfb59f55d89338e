import { LLAMACPP } from "../../engine/outside/llamacpp/llamacpp-engine.js";
import { SGLANG } from "../../engine/outside/sglang/sglang-engine.js";
import { VLLM } from "../../engine/outside/vllm/vllm-engine.js";
import { ONNX } from "./onnx.js";
import { OPENAI } from "./openai.js";
import { outsideEngine } from "./outside.js";
import { SIM } from "./sim.js";

/** The choices of `--engine`. */
export const ENGINES = {
  onnx: ONNX,
  sim: SIM,
  vllm: outsideEngine(VLLM),
  llamacpp: outsideEngine(LLAMACPP),
  sglang: outsideEngine(SGLANG),
  openai: OPENAI,
};

export type EngineName = keyof typeof ENGINES;
export const ENGINE_NAMES = Object.keys(ENGINES) as EngineName[];

import { type ModelCard, ToolFormat } from "../../gen/stator/v1/model_card_pb.js";
import type { CallFormat } from "../call-format.js";
import { COHERE } from "./cohere.js";
import { DEEPSEEK_R1 } from "./deepseek-r1.js";
import { DEEPSEEK_V3_1 } from "./deepseek-v3.1.js";
import { DEEPSEEK_V3_2 } from "./deepseek-v3.2.js";
import { FUNCTIONARY } from "./functionary.js";
import { GEMMA4 } from "./gemma4.js";
import { GLM_4_5 } from "./glm-4.5.js";
import { GLM_4_7 } from "./glm-4.7.js";
import { GRANITE } from "./granite.js";
import { HARMONY } from "./harmony.js";
import { HERMES } from "./hermes.js";
import { KIMI } from "./kimi.js";
import { LFM2 } from "./lfm2.js";
import { LLAMA3 } from "./llama3.js";
import { MISTRAL } from "./mistral.js";
import { MISTRAL_NEMO } from "./mistral-nemo.js";
import { MISTRAL_SMALL } from "./mistral-small.js";
import { PYTHONIC } from "./pythonic.js";
import { QWEN_XML } from "./qwen-xml.js";
import { SEED } from "./seed.js";

/** The formats that have a name. If a chat template fits two equally well, the earlier one is taken. */
export const FORMATS: readonly CallFormat[] = [
  HERMES,
  LLAMA3,
  GRANITE,
  COHERE,
  FUNCTIONARY,
  QWEN_XML,
  SEED,
  GLM_4_5,
  GLM_4_7,
  MISTRAL,
  MISTRAL_SMALL,
  MISTRAL_NEMO,
  GEMMA4,
  HARMONY,
  DEEPSEEK_R1,
  DEEPSEEK_V3_1,
  DEEPSEEK_V3_2,
  KIMI,
  LFM2,
  PYTHONIC,
];
export const FORMAT_NAMES = FORMATS.map(({ name }) => name);

type FormatFields = Pick<ModelCard, "toolFormat" | "toolFormatName">;

/** Older gateways read only the enum, so a format that it lists is given both ways. */
export function formatFieldsOf(name = ""): FormatFields {
  const listed = ToolFormat[name.toUpperCase() as keyof typeof ToolFormat];
  return { toolFormatName: name, toolFormat: listed ?? ToolFormat.UNSPECIFIED };
}

/** Undefined if the card names no format, or one that this release lacks. Older workers set only the enum. */
export function formatOnCard({ toolFormatName, toolFormat }: FormatFields): CallFormat | undefined {
  const wanted = toolFormatName || ToolFormat[toolFormat]?.toLowerCase();
  return FORMATS.find(({ name }) => name === wanted);
}

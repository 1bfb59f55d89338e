import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { invalid, unsupported } from "../../common/stator-error.js";
import { type TranscribeRequest, TranscribeRequestSchema } from "../../gen/stator/v1/transcribe_pb.js";
import type { FormBody } from "../../http/form.js";
import { askedFor, checkRefusals, ignoredHeaders, type NeutralValues } from "../parameters.js";

const FORMATS = ["json", "text", "verbose_json"] as const;
export type Format = (typeof FORMATS)[number];

/** Each asks for more than a transcript. `task` and `translate` are how Whisper's own servers are asked for English. */
const REFUSED: NeutralValues = {
  include: [],
  known_speaker_names: [],
  known_speaker_references: [],
  task: ['"transcribe"'],
  translate: ['"false"', '"False"'],
};
const IGNORED: NeutralValues = {
  temperature: ["0"],
  chunking_strategy: ['"auto"'],
  keywords: [],
  languages: [],
  // vLLM's and faster-whisper's.
  top_p: ["1"],
  seed: [],
  hotwords: [],
  vad_filter: ['"false"'],
};

const fieldsSchema = z.object({
  model: z.string().default(""),
  language: z.string().default(""),
  prompt: z.string().default(""),
  response_format: z.enum(FORMATS).default("json"),
  stream: z.stringbool("must be true or false").default(false),
  temperature: z.number().min(0).optional(),
});

export interface ParsedForm {
  request: TranscribeRequest;
  format: Format;
  isStreamed: boolean;
  headers: Record<string, string> | undefined;
}

export function parseForm({ fields, file }: FormBody): ParsedForm {
  const values = lastValues(fields);
  const { model, language, prompt, response_format: format, stream } = parseWith(fieldsSchema, values, "the form");
  checkRefusals(values, REFUSED);
  const granularities = [...fields].flatMap(([name, all]) => (name.startsWith("timestamp_granularities") ? all : []));
  const finer = granularities.find((granularity) => granularity !== "segment" && !isUnset(granularity));
  if (finer) throw unsupported("timestamp_granularities", finer);
  if (!file) throw invalid("file", "must be a part of the form", undefined);
  return {
    request: create(TranscribeRequestSchema, { model, language, prompt, audio: file }),
    format,
    isStreamed: stream,
    headers: ignoredHeaders(askedFor(values, IGNORED)),
  };
}

/** By name, without the brackets with which SDKs write the parts of arrays and objects. */
function lastValues(fields: FormBody["fields"]): Record<string, unknown> {
  const entries = [...fields].flatMap(([path, all]) => {
    const [name, value] = [path.split("[", 1)[0]!, all.at(-1)!];
    const isNumber = ["temperature", "top_p"].includes(name) && Number.isFinite(Number(value));
    return isUnset(value) ? [] : [[name, isNumber ? Number(value) : value]];
  });
  return Object.fromEntries(entries);
}

/** A form has only text, so this is what becomes of a program's null. */
function isUnset(value: string): boolean {
  return ["", "null", "undefined", "None"].includes(value);
}

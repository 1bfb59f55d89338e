// The rules for a worker that transcribes. They send silence, which costs a model the least.
import { create } from "@bufbuild/protobuf";
import { quote } from "../../common/stator-error.js";
import {
  type TranscribeRequest,
  TranscribeRequestSchema,
  TranscribeService,
} from "../../gen/stator/v1/transcribe_pb.js";
import { silentWav } from "../../request/silent-wav.js";
import { MAX_TRANSCRIBE_BYTES } from "../../request/transcribe-rules.js";
import { type Rule, rule } from "../rule.js";
import { enlarged, refusalOf, type Trial } from "../trial.js";
import { demand, Skip } from "../verdict.js";

const SHORT_MS = 1000;
/** More than one of Whisper's windows. */
const LONG_MS = 40_000;
/** For a model that counts time in frames. */
const SLACK_MS = 100;
const MAX_SEGMENTS = 1000;

type Span = [startMs: number, endMs: number];
type Changes = Partial<Omit<TranscribeRequest, "$typeName">>;

export const TRANSCRIBE_RULES: Rule[] = [
  rule("transcribe", [], async (trial) => {
    for (const lengthMs of [SHORT_MS, LONG_MS])
      demandCover(await hear(trial, requestOf(trial, { audio: silentWav(lengthMs) })), 0, lengthMs);
  }),
  rule("transcribe-after", ["transcribe"], async (trial) => {
    const audio = silentWav(LONG_MS);
    const [first, second] = await hear(trial, requestOf(trial, { audio }));
    if (!second) throw new Skip(`it gives ${LONG_MS} ms as one segment`);
    demandCover(await hear(trial, requestOf(trial, { audio, afterMs: first![1] })), first![1], LONG_MS);
  }),
  rule("transcribe-languages", ["transcribe"], async (trial) => {
    const { languages } = trial.needCard();
    for (const language of new Set([languages[0], languages.at(-1)]))
      await hear(trial, requestOf(trial, { language: language ?? "en", prompt: "Stator" }));
  }),
  rule("transcribe-bad-input", ["transcribe"], async (trial) => {
    const audio = Buffer.from("This is no recording.");
    await refusalOf(hear(trial, requestOf(trial, { audio })), "a file that holds no sound");
  }),
  rule("transcribe-large-messages", ["transcribe"], async (trial) => {
    await hear(trial, enlarged(requestOf(trial), MAX_TRANSCRIBE_BYTES));
  }),
];

export function requestOf({ subject }: Trial, changes: Changes = {}): TranscribeRequest {
  const fields = { model: subject.card?.name ?? "", requestId: "conformance", audio: silentWav(SHORT_MS) };
  return create(TranscribeRequestSchema, { ...fields, ...changes });
}

export async function hear({ subject, signal }: Trial, request: TranscribeRequest): Promise<Span[]> {
  const spans: Span[] = [];
  for await (const { startMs, endMs } of subject.channel.client(TranscribeService).transcribe(request, { signal }))
    demand(spans.push([startMs, endMs]) <= MAX_SEGMENTS, `at most ${MAX_SEGMENTS} segments`, "more");
  return spans;
}

function demandCover(spans: Span[], fromMs: number, toMs: number): void {
  const isChained = spans.every(([start, end], at) => start === (spans[at - 1]?.[1] ?? fromMs) && end > start);
  const reachesEnd = spans.length > 0 && Math.abs(spans.at(-1)![1] - toMs) <= SLACK_MS;
  demand(isChained && reachesEnd, `segments that cover ${fromMs} to ${toMs} ms, with no gap or overlap`, quote(spans));
}

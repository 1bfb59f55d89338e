import { describe, expect, test } from "vitest";
import { checkWorker } from "../../src/conformance/check-worker.js";
import { ModelKind } from "../../src/gen/stator/v1/model_card_pb.js";
import { failuresOf, OTHER_RULES, rulesWith } from "./support/conformance.js";
import { FaultyOtherWorker } from "./support/faulty-other-worker.js";

const { EMBEDDINGS, RERANK, TRANSCRIPTION } = ModelKind;

const ROW_FAULTS = [
  ["computes NaN", ""],
  ["counts nothing", ""],
  ["sorts by length", "-batch"],
  ["pools its padding", "-batch"],
  ["counts its padding", "-batch"],
  ["gives all texts one result", "-batch"],
  ["keeps results by request_id", "-concurrency"],
  ["crashes on an empty text", "-empty-text"],
  ["takes 4 MiB", "-large-messages"],
  ["truncates unasked", "-overflow"],
  ["calls long input INTERNAL", "-overflow"],
  ["names no input", "-overflow"],
  ["gives no reason", "-overflow"],
  ["does not truncate", "-truncation"],
  ["always drops the end", "-truncation"],
];
const FAULTS = [
  ...ROW_FAULTS.map(([fault, suffix]) => [fault, `embed${suffix}`, EMBEDDINGS]),
  ["packs doubles", "embed", EMBEDDINGS],
  ["has other dimensions than its card", "embed", EMBEDDINGS],
  ["lacks its card's prompt", "embed-prompts", EMBEDDINGS],
  ["crashes on ids past its vocabulary", "embed-foreign-tokens", EMBEDDINGS],
  ["embeds any ids", "embed-foreign-tokens", EMBEDDINGS],
  ...ROW_FAULTS.map(([fault, suffix]) => [fault, `rerank${suffix}`, RERANK]),
  ["counts from 1", "rerank", RERANK],
  ["gives ranks as indexes", "rerank-batch", RERANK],
  ["gives only the best 10", "rerank-batch", RERANK],
  ["ignores max_tokens_per_doc", "rerank-document-limit", RERANK],
  ["gives no segment for silence", "transcribe", TRANSCRIPTION],
  ["hears only 30 seconds", "transcribe", TRANSCRIPTION],
  ["ignores after_ms", "transcribe-after", TRANSCRIPTION],
  ["lacks its card's language", "transcribe-languages", TRANSCRIPTION],
  ["crashes on a bad file", "transcribe-bad-input", TRANSCRIPTION],
  ["takes 4 MiB", "transcribe-large-messages", TRANSCRIPTION],
];

async function check(kinds: ModelKind[], fault = "", options = {}) {
  const worker = await new FaultyOtherWorker(kinds, fault).listen();
  try {
    return await checkWorker(worker.address, { card: worker.card, pingIntervalMs: 20, ...options });
  } finally {
    worker.close();
  }
}

describe.concurrent("a worker", () => {
  test.for([...FAULTS, ["names no dimensions", "card", EMBEDDINGS]])(
    "that %s fails %s alone",
    async ([fault, rule, kind], { expect }) => {
      expect(failuresOf(await check([kind], fault))).toMatchObject([{ rule }]);
    },
  );
});

test("every rule has a broken worker, and a sound worker of all three kinds passes them all", async () => {
  expect(new Set(FAULTS.map(([, rule]) => rule))).toEqual(new Set(OTHER_RULES));
  const report = await check([EMBEDDINGS, RERANK, TRANSCRIPTION]);
  expect([rulesWith("pass", report), rulesWith("skip", report)]).toEqual([
    ["card", ...OTHER_RULES, "keepalive"],
    ["health", "status"],
  ]);
});

test("vectors may come unpacked", async () => {
  expect(failuresOf(await check([EMBEDDINGS], "gives no packed vectors"))).toEqual([]);
});

test.for([
  [EMBEDDINGS, "sorts by length", "embed-batch"],
  [RERANK, "counts from 1", "rerank"],
  [TRANSCRIPTION, "ignores after_ms", "transcribe-after"],
])("with no card, the kind %i is found by asking", async ([kind, fault, rule]) => {
  expect(failuresOf(await check([kind], fault, { card: undefined }))).toMatchObject([{ rule }]);
});

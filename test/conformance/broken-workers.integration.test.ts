import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { checkWorker, RULE_NAMES } from "../../src/conformance/check-worker.js";
import { failuresOf, GENERATE_RULES, rulesWith } from "./support/conformance.js";
import { FaultyWorker } from "./support/faulty-worker.js";
import { limitPings } from "./support/ping-limiter.js";

const TEXT = { takesText: true };
const HANGS = { timeoutMs: 6000 };

const FAULTS = [
  ["has no name", "card"],
  ["is not serving", "health"],
  ["ends its health watch", "health"],
  ["cuts its files short", "tokenizer"],
  ["waits for the half-close", "answer", HANGS],
  ["sends no ids", "request-ids"],
  ["hangs up at the half-close", "half-close"],
  ["never ends a stream", "half-close", HANGS],
  ["takes 4 MiB", "large-messages", TEXT],
  ["gives GenerateOne no finish", "generate-one"],
  ["runs requests in turn", "multiplexing"],
  ["ignores cancels", "cancel"],
  ["finishes on a cancel", "cancel"],
  ["answers an unknown cancel", "cancel-unknown"],
  ["fails the stream for one request", "error-isolation"],
  ["says that it drains", "status"],
  ["works on for a lost stream", "disconnect"],
  ["sends a token too many", "max-tokens"],
  ["ignores stop_token_ids", "stop-tokens"],
  ["keeps the stop token back", "stop-tokens"],
  ["ignores ignore_eos", "end-tokens"],
  ["is always greedy", "sampling"],
  ["calls bad input INTERNAL", "bad-input"],
  ["takes a prompt that does not fit", "context-overflow"],
  ["runs past its context", "context-end"],
  ["restarts a moved answer", "continuation"],
  ["ignores resume", "resume", TEXT],
  ["ignores frequency_penalty", "feature-penalties"],
  ["ignores logit_bias", "feature-logit-bias"],
  ["ignores min_tokens", "feature-min-tokens"],
  ["gives no scores", "feature-logprobs"],
  ["leaves the first prompt token out", "feature-prompt-logprobs"],
  ["refuses template_variables", "feature-template-variables", TEXT],
  ["refuses to continue a message", "feature-continue-final-message", TEXT],
  ["ignores jsonSchema", "feature-json-schema"],
  ["ignores tagged", "feature-tagged-schemas"],
  ["ignores tagList", "feature-tag-lists"],
  ["ignores after_token_id", "feature-delayed-constraint"],
  ["forgets the answer so far", "feature-replay"],
  ["ignores tools", "feature-tools", TEXT],
  ["shares its cache across salts", "cache-salt"],
  ["gives no snapshot", "kv-subscribe"],
  ["skips event ids", "kv-event-ids"],
  ["leaves the salt out of hashes", "kv-hashes"],
  ["replays nothing", "kv-resubscribe"],
  ["finishes twice", "last-output"],
  ["sends a token after CANCELED", "last-output"],
];

async function check(fault, { takesText = false, ...options } = {}) {
  const worker = await new FaultyWorker(fault, takesText).listen();
  try {
    return await checkWorker(worker.address, { card: worker.card, pingIntervalMs: 50, ...options });
  } finally {
    worker.close();
  }
}

describe.concurrent("a worker", () => {
  test.for(FAULTS)("that %s fails %s alone", async ([fault, rule, options], { expect }) => {
    expect(failuresOf(await check(fault, options))).toMatchObject([{ rule }]);
  });
});

test("without a fault, the two kinds of worker pass every rule between them", async () => {
  const reports = await Promise.all([check(""), check("", TEXT)]);
  expect(reports.flatMap(failuresOf)).toEqual([]);
  expect(new Set(reports.flatMap((report) => rulesWith("pass", report)))).toEqual(new Set(GENERATE_RULES));
});

test("a worker that limits pings fails keepalive alone", async () => {
  const worker = await new FaultyWorker().listen();
  const limiter = await limitPings(worker.address);
  const report = await checkWorker(limiter.address, { card: worker.card, pingIntervalMs: 50 });
  worker.close();
  limiter.close();
  expect(failuresOf(report)).toMatchObject([{ rule: "keepalive", got: expect.stringContaining("too_many_pings") }]);
});

test("what is optional is skipped, not failed", async () => {
  const bare = await check("serves nothing optional", { card: undefined });
  expect([bare.passed, bare.input]).toEqual([true, "tokens"]);
  const optional = ["health", "tokenizer", "generate-one", "status", "kv-subscribe", "kv-hashes"];
  expect(rulesWith("skip", bare)).toEqual(expect.arrayContaining(optional));
  const otherDraws = await check("draws in its own way");
  expect([otherDraws.passed, rulesWith("skip", otherDraws)]).toEqual([
    true,
    expect.arrayContaining(["seeded-continuation"]),
  ]);
});

test("every rule that can fail has a broken worker", () => {
  const covered = new Set([...FAULTS.map(([, rule]) => rule), "keepalive", "seeded-continuation"]);
  expect(covered).toEqual(new Set(GENERATE_RULES));
});

test("the manual and the command name the same rules, in the same order", () => {
  const [, table] = readFileSync(
    new URL("../../docs/reference/development/protocol.md", import.meta.url),
    "utf8",
  ).split("## Rules for workers");
  expect([...table.matchAll(/^\| `([a-z-]+)` \|/gm)].map(([, name]) => name)).toEqual(RULE_NAMES);
});

import { setMaxListeners } from "node:events";
import { settlesWithin, withAbortScope } from "../common/abort.js";
import { parseAddress } from "../common/address.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { type ModelCard, ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { isGenerating } from "../request/model-kinds.js";
import { GrpcChannel } from "../rpc/grpc-channel.js";
import type { MeshClientSecurity } from "../rpc/grpc-security.js";
import { PING_INTERVAL_MS, pingUntil } from "./keepalive.js";
import type { Rule } from "./rule.js";
import { rulesOf, SUITES, suitesFor } from "./suites.js";
import { PLAIN_IDS, type Subject, Trial } from "./trial.js";
import { Breach, Skip } from "./verdict.js";

export const DEFAULT_RULE_TIMEOUT_MS = 30_000;
/** After this many rules have run out of time, the worker is taken to hang. */
const MAX_TIMEOUTS = 3;
/** Time for a check that has been aborted to say what it was waiting for. */
const WIND_UP_MS = 500;
/** Pings have their own rule and connection, so a server that forbids them fails only that. */
const NO_PINGS = { peerTimeoutMs: 2 ** 30 };

const KEEPALIVE = "keepalive";
export const RULE_NAMES: readonly string[] = [...rulesOf(SUITES).map(({ name }) => name), KEEPALIVE];

export type RuleResult =
  | { rule: string; status: "pass" }
  | { rule: string; status: "fail"; expected: string; got: string }
  | { rule: string; status: "skip"; reason: string };

export interface ConformanceReport {
  address: string;
  /** By the card, or else by what the worker answered. */
  input: "tokens" | "text";
  /** Whether no rule failed. */
  passed: boolean;
  results: RuleResult[];
}

export interface CheckOptions {
  /** Without it, the rules that depend on it are skipped. See `findCard`. */
  card?: ModelCard | undefined;
  /** For each rule. */
  timeoutMs?: number | undefined;
  security?: MeshClientSecurity | undefined;
  pingIntervalMs?: number | undefined;
  onResult?: ((result: RuleResult) => void) | undefined;
}

/**
 * Checks the worker at `address` against docs/reference/development/protocol.md. It only computes and reads, and
 * leaves nothing running.
 */
export async function checkWorker(address: string, options: CheckOptions = {}): Promise<ConformanceReport> {
  parseAddress(address, "the worker's address");
  const { card, timeoutMs = DEFAULT_RULE_TIMEOUT_MS, pingIntervalMs = PING_INTERVAL_MS, onResult } = options;
  const subject: Subject = {
    channel: new GrpcChannel(address, { ...NO_PINGS, security: options.security }),
    card,
    passed: new Set(),
    takesText: card?.input === ModelInput.TEXT,
    prompt: Array.from({ length: 8 }, (_, index) => PLAIN_IDS.first + 7 * index),
  };
  const results: RuleResult[] = [];
  const record = (result: RuleResult): void => {
    results.push(result);
    if (result.status === "pass") subject.passed.add(result.rule);
    onResult?.(result);
  };
  const suites = await suitesFor(subject, timeoutMs);
  // Only Generate can take tokens in place of text.
  if (!suites[0]!.kinds.some(isGenerating)) subject.takesText = true;
  const rulesDone = new AbortController();
  // Throughout, since a worker must acknowledge pings while it computes.
  const keepalive = judge(
    KEEPALIVE,
    pingUntil(address, suites[0]!.method, pingIntervalMs, rulesDone.signal, options.security),
  );
  let timeouts = 0;
  try {
    for (const rule of rulesOf(suites)) {
      const unmet = results.find((result) => rule.needs.includes(result.rule) && result.status !== "pass");
      if (unmet) record(skippedFor(rule, unmet));
      else if (timeouts >= MAX_TIMEOUTS) record({ rule: rule.name, status: "skip", reason: "the worker hangs" });
      else record(await runRule(rule, subject, timeoutMs, () => timeouts++));
    }
  } finally {
    rulesDone.abort();
    subject.channel.close();
  }
  record(await keepalive);
  const passed = results.every(({ status }) => status !== "fail");
  return { address, input: subject.takesText ? "text" : "tokens", passed, results };
}

function skippedFor({ name }: Rule, unmet: RuleResult): RuleResult {
  return { rule: name, status: "skip", reason: unmet.status === "skip" ? unmet.reason : `${unmet.rule} failed` };
}

function runRule(rule: Rule, subject: Subject, timeoutMs: number, onTimeout: () => void): Promise<RuleResult> {
  return withAbortScope(undefined, async (scope) => {
    setMaxListeners(0, scope.signal);
    const result = judge(rule.name, rule.check(new Trial(subject, scope.signal)));
    if (await settlesWithin(result, timeoutMs)) return result;
    onTimeout();
    const late = new StatorError(Code.DeadlineExceeded, `nothing within ${timeoutMs} ms`);
    scope.abort(late);
    return (await settlesWithin(result, WIND_UP_MS)) ? result : judge(rule.name, Promise.reject(late));
  });
}

async function judge(rule: string, check: Promise<void>): Promise<RuleResult> {
  try {
    await check;
    return { rule, status: "pass" };
  } catch (error) {
    if (error instanceof Skip) return { rule, status: "skip", reason: error.message };
    const { expected, got } = error instanceof Breach ? error : { expected: "a response", got: messageOf(error) };
    return { rule, status: "fail", expected, got };
  }
}

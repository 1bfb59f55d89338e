import {
  type CheckOptions,
  type ConformanceReport,
  checkWorker,
  RULE_NAMES,
} from "../../../src/conformance/check-worker.js";
import { findCard } from "../../../src/conformance/find-card.js";
import type { Mesh } from "../../../src/mesh/mesh.js";

/** The rules that are only for workers that embed, rerank or transcribe, and those for one that generates. */
export const OTHER_RULES = RULE_NAMES.filter((rule) => /^(embed|rerank|transcribe)/.test(rule));
export const GENERATE_RULES = RULE_NAMES.filter((rule) => !OTHER_RULES.includes(rule));

/** Checks a worker that `mesh` lists, with its card. Quick pings spare the eight seconds that real ones take. */
export async function checkListed(mesh: Mesh, address: string, options: CheckOptions = {}) {
  return checkWorker(address, {
    card: await findCard(mesh.registry, "dynamo", address),
    pingIntervalMs: 50,
    ...options,
  });
}

/** Whole results, so that `expect(failuresOf(report)).toEqual([])` shows what went wrong. */
export function failuresOf({ results }: ConformanceReport) {
  return results.filter(({ status }) => status === "fail");
}

export function rulesWith(wanted: "pass" | "fail" | "skip", { results }: ConformanceReport) {
  return results.filter(({ status }) => status === wanted).map(({ rule }) => rule);
}

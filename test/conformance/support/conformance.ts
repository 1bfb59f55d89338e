import { type CheckOptions, type ConformanceReport, checkWorker } from "../../../src/conformance/check-worker.js";
import { findCard } from "../../../src/conformance/find-card.js";
import type { Mesh } from "../../../src/mesh/mesh.js";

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

import type { RequestView, RouteView } from "../dashboard-state.js";
import { count, duration, number } from "./format.js";

const UNROUTED: Record<string, string> = {
  invalid: "Refused as invalid.",
  limited: "Refused: its key is at its limit of tokens.",
  overloaded: "Refused: there was no room for it.",
  unavailable: "No worker could take it.",
  cancelled: "The client left before a worker answered.",
  timeout: "It timed out before a worker answered.",
};

/** Why a request went where it did, in sentences. */
export function routeReason({ routes, outcome, inputs, queueMs, refusal }: RequestView): string {
  if (refusal) return `Refused: ${refusal}.`;
  const [first, ...moves] = routes;
  if (!first) return UNROUTED[outcome] ?? "It failed before a worker answered.";
  if (inputs && moves.length > 0) return `Spread over ${routes.map(({ workerId }) => workerId).join(", ")}.`;
  const prefill = first.prefillWorkerId && `Prefill booked on ${first.prefillWorkerId}.`;
  const failover = moves.length > 0 && `Failed over from ${routes.map(({ workerId }) => workerId).join(" to ")}.`;
  const wait = queueMs > 0 && `Queued for ${duration(queueMs)}.`;
  return [wait, choice(first), prefill, failover].filter(Boolean).join(" ");
}

function choice({ policy, overlapTokens, cost }: RouteView): string {
  const cached = `${overlapTokens > 0 ? count(overlapTokens, "token") : "nothing"} believed cached`;
  if (policy === "kv") return `Cheapest by cache and load: ${cached}, cost ${number(cost)}.`;
  if (policy === "least-loaded") return `Least loaded, with ${count(Math.round(cost), "token")} in hand.`;
  if (policy === "round-robin") return "Next in turn.";
  if (policy === "random") return "Picked at random.";
  if (policy === "pinned") return "The client asked for this worker.";
  return `Chosen by ${policy === "remote" ? "the standalone router" : policy}: ${cached}, cost ${number(cost)}.`;
}

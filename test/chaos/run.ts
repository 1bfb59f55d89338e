// Breaks a mesh of real processes in many ways while it is under load, and checks every answer.
//   npx tsx test/chaos/run.ts [--requests N] [--seed S] [--short]
// It needs Linux, root, iproute2, nftables, Consul, and a build in dist/.
import { parseArgs } from "node:util";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { findProgram } from "../support/programs.js";
import { MODEL } from "../support/stator-process.js";
import { runIsolated } from "./isolate.js";
import type { Settings } from "./scenario.js";

/** With fewer than the least, a fault may find no request to interrupt. */
const SHORT = { requests: 4000, leastRequests: 2000, leastRounds: 1 };
const FULL = { requests: 20_000, leastRequests: 8000, leastRounds: 2 };
const LIMIT_PER_ROUND_MS = 600_000;
const MAX_REQUESTS = 200_000;
/** More requests get more rounds of faults, so that they come no faster than two cores can answer. */
const REQUESTS_PER_ROUND = 25_000;

function fail(message: string): never {
  console.error(`error: ${message}`);
  process.exit(2);
}

function integer(flag: string, text: string, least: number, most: number): number {
  const value = Number(text);
  if (/^\d+$/.test(text) && value >= least && value <= most) return value;
  return fail(`${flag} must be a whole number from ${least} to ${most}, got "${text}"`);
}

const { values } = parseArgs({
  options: { requests: { type: "string" }, seed: { type: "string", default: "1" }, short: { type: "boolean" } },
});
const short = values.short ?? false;
const form = short ? SHORT : FULL;
const requests = integer("--requests", values.requests ?? String(form.requests), form.leastRequests, MAX_REQUESTS);
const seed = integer("--seed", values.seed, 0, 2 ** 32 - 1);

const missing = ["unshare", "nsenter", "ip", "nft", "consul"].filter((name) => !findProgram(name));
if (missing.length > 0) fail(`the chaos run needs ${missing.join(", ")} on PATH`);
if (process.getuid?.() !== 0) fail("the chaos run makes network namespaces, so it needs root");

// Now, since there is no way out of the test network.
const { directory } = await openCheckpoint(MODEL, { weights: false });
const rounds = Math.max(form.leastRounds, Math.ceil(requests / REQUESTS_PER_ROUND));
const settings: Settings = { requests, seed, short, rounds, modelFolder: directory };
process.exit(await runIsolated(new URL("./scenario.ts", import.meta.url), settings, rounds * LIMIT_PER_ROUND_MS));

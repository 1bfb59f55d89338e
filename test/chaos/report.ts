import { textTable } from "../../src/common/text-table.js";
import type { Cluster } from "./cluster.js";
import type { Load } from "./load.js";
import type { Settings } from "./scenario.js";

const MAX_PROBLEMS_SHOWN = 10;
const LOG_LINES_SHOWN = 25;

export interface Tally {
  times: number;
  failovers: number;
  drained: number;
}

interface Result {
  settings: Settings;
  load: Load;
  tallies: ReadonlyMap<string, Tally>;
  misses: readonly string[];
  passed: boolean;
}

export function printSummary({ settings, load, tallies, misses, passed }: Result): void {
  const rows = [...tallies].map(([name, { times, failovers, drained }]) => [name, times, failovers, drained || "-"]);
  const table = [["FAULT", "TIMES", "FAILOVERS", "FINISHED IN DRAIN"], ...rows].map((row) => row.map(String));
  const count = (kind: string): string => `${load.problems.filter((problem) => problem.kind === kind).length} ${kind}`;
  const lines = [
    `\n${textTable(table)}`,
    `Requests: ${load.sent} of ${settings.requests} sent, ${load.correct} correct, ${["failed", "stuck", "wrong"].map(count).join(", ")}`,
    `Tokens: ${load.tokens}; the longest wait for one was ${(load.longestSilenceMs / 1000).toFixed(1)} s`,
    ...load.problems.slice(0, MAX_PROBLEMS_SHOWN).map(({ kind, detail }) => `${kind}: ${detail}`),
    ...misses.map((miss) => `missed: ${miss}`),
    ...(passed ? ["No booking, block or request is left"] : []),
    `Seed ${settings.seed} ${passed ? "passed" : "FAILED"} in ${Math.round(process.uptime())} s`,
  ];
  console.log(lines.join("\n"));
}

/** The end of each host's log, less the lines that a gateway writes for every answer and failover. */
export function printLogs({ members, consuls }: Cluster): void {
  const logs = [
    ...consuls.map(({ host, agent }) => ({ host, log: agent.log })),
    ...members.map(({ host, history }) => ({ host, log: history.map(({ output }) => output).join("") })),
  ];
  for (const { host, log } of logs) {
    const lines = log
      .split("\n")
      .filter((line) => line !== "" && !/moving a request|request (ok|cancelled)/.test(line));
    console.log([`\n--- ${host.name}, ${host.address}`, ...lines.slice(-LOG_LINES_SHOWN)].join("\n"));
  }
}

import { formatMs, formatNumber, formatShare } from "./format.js";
import type { Report } from "./report.js";

// What the text and the page both say of a run. Tables are rows of cells, the first row being the headings.

export const LATENCIES = [
  { key: "timeToFirstToken", name: "Time to first token" },
  { key: "interTokenLatency", name: "Inter-token latency" },
  { key: "timePerOutputToken", name: "Time per output token" },
  { key: "endToEndLatency", name: "End-to-end latency" },
] as const;
export const STATISTICS = ["mean", "p50", "p90", "p99"] as const;

/** A mean delay in sending is worth a note when it passes both of these. */
const NOTABLE_DELAY = { ms: 2, shareOfFirstToken: 0.1 };

export function setupRows({ workload, load, targets }: Report): [string, string][] {
  const settings = Object.entries(workload.settings)
    .filter(([name]) => workload.settings.prompt === "tokens" || !name.endsWith("TokenId"))
    .map(([name, value]) => `${name}=${value}`);
  return [
    ...targets.map(({ url, model, engines }): [string, string] => [
      "Target",
      [url, model, engines.length > 0 && `engine ${engines.join(" and ")}`].filter(Boolean).join(", "),
    ]),
    ["Workload", [workload.name, ...settings].join(" ")],
    ["Load", `${describeLoop(load)}${load.warmup > 0 ? `, after a warm-up of ${load.warmup}` : ""}`],
  ];
}

function describeLoop(load: Report["load"]): string {
  if (load.loop === "closed") return `closed loop, ${load.concurrency} at a time`;
  return load.loop === "trace" ? "open loop, at the trace's times" : `open loop, ${load.rate} a second (Poisson)`;
}

export function totalRows({ requests, durationSeconds, throughput, tokens, cacheHitRate }: Report): string[][] {
  const withRate = (count: number, rate: number): string => `${formatNumber(count)} (${formatNumber(rate)}/s)`;
  return [
    ["Duration", `${formatNumber(durationSeconds)} s`],
    ["Requests answered", withRate(requests.succeeded, throughput.requests)],
    ["Requests failed", formatNumber(requests.failed)],
    ["Prompt tokens", withRate(tokens.prompt, throughput.promptTokens)],
    ["Output tokens", withRate(tokens.output, throughput.outputTokens)],
    ["Cache hit rate", formatShare(cacheHitRate)],
  ];
}

export function latencyTable(report: Report): string[][] {
  const rows = LATENCIES.map(({ key, name }) => {
    const distribution = report[key];
    return [name, ...STATISTICS.map((statistic) => (distribution ? formatMs(distribution[statistic]) : "-"))];
  });
  return [["Latency", ...STATISTICS], ...rows];
}

export function workerTable({ workers }: Report): string[][] {
  const rows = workers.map(({ id, requests, promptTokens, outputTokens, cacheHitRate }) => [
    id,
    ...[requests, promptTokens, outputTokens].map(formatNumber),
    formatShare(cacheHitRate),
  ]);
  return [["Worker", "Requests", "Prompt tokens", "Output tokens", "Cache hits"], ...rows];
}

export function errorTable({ errors }: Report): string[][] {
  return [["Error", "Count", "Example"], ...errors.map(({ kind, count, example }) => [kind, String(count), example])];
}

/** What a reader must know before trusting the figures. */
export function caveats({ simulated, interrupted, requests, load, sendDelay, timeToFirstToken }: Report): string[] {
  const { failed, skipped, estimated, short } = requests;
  const delay = sendDelay?.mean ?? 0;
  const late = delay > Math.max(NOTABLE_DELAY.ms, NOTABLE_DELAY.shareOfFirstToken * (timeToFirstToken?.mean ?? 0));
  return [
    simulated && "Workers ran the simulated engine: these times come from a timing model, not from real weights.",
    interrupted && "The run was interrupted: requests that were still open, often the slowest, are left out.",
    failed > 0 && `${counted(failed, "request")} failed. Latencies and throughput count only answered ones.`,
    skipped > 0 && `${counted(skipped, "turn")} went unsent, because an earlier turn failed.`,
    estimated > 0 && `${counted(estimated, "answer")} came without usage, so token counts are estimates.`,
    short > 0 && load.ignoreEos && `${counted(short, "answer")} had fewer tokens than were asked for.`,
    late && `The client sent requests ${formatMs(delay)} late on average, which the latencies include.`,
  ].filter((caveat) => caveat !== false);
}

function counted(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

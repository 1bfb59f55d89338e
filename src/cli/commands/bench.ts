import { access, constants, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { z } from "zod";
import { splitList } from "../../common/comma-list.js";
import { Code, invalid, messageOf, StatorError } from "../../common/stator-error.js";
import { reportPage } from "../../load/html/report-page.js";
import { compareReports, MAX_COMPARED } from "../../load/report/compare.js";
import { readReport } from "../../load/report/read-report.js";
import { comparisonText, reportText } from "../../load/report/text-report.js";
import { DEFAULT_CONCURRENCY, runLoad, runOptions } from "../../load/run-load.js";
import { mooncakeOptions, mooncakeWorkload } from "../../load/workloads/mooncake.js";
import { readMooncakeTrace, traceOptions } from "../../load/workloads/mooncake-trace.js";
import { multiTurnOptions, multiTurnWorkload } from "../../load/workloads/multi-turn.js";
import { promptFormat } from "../../load/workloads/prompts.js";
import { sharedPrefixOptions, sharedPrefixWorkload } from "../../load/workloads/shared-prefix.js";
import { requestCount, type Workload } from "../../load/workloads/workload.js";
import { onStopSignal } from "../../supervisor/stop-signals.js";
import { createProgressDisplay } from "../../telemetry/progress-display.js";
import { CLIENT_ACCESS_OPTIONS, readCa } from "../options/gateway-url.js";
import { inGroup, kebabCase, option, text, type Values } from "../options/option-spec.js";

// Limits and defaults are the library's, so that a script and the command agree.
const run = runOptions.shape;
const synthetic = sharedPrefixOptions.shape;
const chats = multiTurnOptions.shape;
const replay = mooncakeOptions.shape;

const flag = z.boolean().default(false);
const timeoutSeconds = z.number().min(0.001).max(86_400);
const workloadName = z.enum(["shared-prefix", "multi-turn", "mooncake"]);

export const BENCH_OPTIONS = {
  url: option(text.default("http://127.0.0.1:8000"), "urls", "OpenAI APIs or grpc[s]://HOST:PORT, used in turn", {
    list: true,
  }),
  model: option(run.model, "name", "the model to load (default: the only one served)"),
  ...CLIENT_ACCESS_OPTIONS,
  ...inGroup("workload", {
    workload: option(workloadName.optional(), "name", "what to send; shared-prefix unless there is a --trace"),
    prompt: option(
      promptFormat.optional(),
      "format",
      "how prompts are sent; tokens by default, but chat in multi-turn",
    ),
    seed: option(synthetic.seed, "number", "decides the prompts, their order and their times"),
    minTokenId: option(synthetic.minTokenId, "id", "the lowest token id in a prompt"),
    maxTokenId: option(synthetic.maxTokenId, "id", "the highest token id in a prompt"),
    requests: option(
      requestCount.optional(),
      "count",
      `how many to send (default: ${synthetic.requests.parse(undefined)}, or the whole trace)`,
    ),
    groups: option(synthetic.groups, "count", "how many different prefixes there are"),
    prefixLength: option(synthetic.prefixLength, "tokens", "the part of a prompt that its group shares"),
    suffixLength: option(synthetic.suffixLength, "tokens", "the new part of each prompt or turn"),
    outputLength: option(synthetic.outputLength, "tokens", "the length of each answer"),
    conversations: option(chats.conversations, "count", "multi-turn: how many there are"),
    turns: option(chats.turns, "count", "multi-turn: requests in each conversation"),
    thinkTime: option(z.number().min(0).max(3600).default(0), "seconds", "multi-turn: the mean pause between turns"),
  }),
  ...inGroup("trace", {
    trace: option(text.optional(), "file", "mooncake: the JSONL trace to replay"),
    traceBlockSize: option(traceOptions.shape.blockSize, "tokens", "mooncake: what one hash id stands for"),
    speedup: option(replay.speedup, "factor", "mooncake: divides the timestamps"),
    shrink: option(replay.shrink, "factor", "mooncake: divides the lengths of prompts"),
    maxOutputLength: option(replay.maxOutputLength, "tokens", "mooncake: cuts longer answers to this"),
  }),
  ...inGroup("pace", {
    concurrency: option(
      run.concurrency,
      "count",
      `a closed loop of this many requests or conversations (default: ${DEFAULT_CONCURRENCY}, or the trace's times)`,
    ),
    rate: option(run.rate, "per second", "an open loop, with Poisson arrivals of requests or conversations"),
    warmup: option(run.warmup, "count", "how many of the first requests are left out of the figures"),
    timeout: option(
      timeoutSeconds.default(run.timeoutMs.parse(undefined) / 1000),
      "seconds",
      "how long one request may take",
    ),
    allowEos: option(flag, "", "leave out ignore_eos, for a server that refuses it"),
  }),
  ...inGroup("report", {
    label: option(run.label, "text", "names the run in reports (default: the workload)"),
    json: option(flag, "", "print JSON instead of tables"),
    saveJson: option(text.optional(), "file", "write the JSON here too"),
    saveHtml: option(text.optional(), "file", "write a page of plots here"),
    compare: option(flag, "", "send nothing, and compare saved JSON reports with the first of them"),
  }),
};
type BenchValues = Values<typeof BENCH_OPTIONS>;
type WorkloadName = z.output<typeof workloadName>;

const SYNTHETIC = ["groups", "prefixLength", "suffixLength", "outputLength"] as const;
const OPTIONS_OF: Record<WorkloadName, readonly (keyof BenchValues)[]> = {
  "shared-prefix": [...SYNTHETIC, "requests"],
  "multi-turn": [...SYNTHETIC, "conversations", "turns", "thinkTime"],
  mooncake: ["requests", "trace", "traceBlockSize", "speedup", "shrink", "maxOutputLength"],
};

export async function runBench(values: BenchValues, files: string[]): Promise<void> {
  if (!values.compare && files.length > 0) throw invalid("an argument", "needs --compare; a URL needs --url", files[0]);
  // Learning this after a long run would lose it.
  for (const path of [values.saveJson, values.saveHtml]) if (path) await checkWritable(path);
  await (values.compare ? compare(values, files) : load(values));
}

async function load(values: BenchValues): Promise<void> {
  const workload = await buildWorkload(values);
  const stop = new AbortController();
  onStopSignal(() => stop.abort());
  const report = await runLoad(workload, {
    ...values,
    urls: splitList(values.url),
    ca: readCa(values.tlsCa),
    timeoutMs: values.timeout * 1000,
    ignoreEos: !values.allowEos,
    signal: stop.signal,
    onProgress: createProgressDisplay({ format: (total) => `${total} requests`, least: 0 }),
  });
  if (report.interrupted && process.stderr.isTTY) process.stderr.write("\n");
  await publish(values, reportText(report), report, reportPage([report]));
  if (report.requests.succeeded === 0) throw new StatorError(Code.Unavailable, "no request was answered");
}

async function compare(values: BenchValues, files: string[]): Promise<void> {
  if (files.length < 2 || files.length > MAX_COMPARED) {
    throw invalid("--compare", `must have 2 to ${MAX_COMPARED} report files`, files.length);
  }
  const reports = await Promise.all(files.map(readReport));
  await publish(values, comparisonText(reports), compareReports(reports), reportPage(reports));
}

async function buildWorkload(values: BenchValues): Promise<Workload> {
  const name = values.workload ?? (values.trace ? "mooncake" : "shared-prefix");
  refuseOptionsOfOthers(name, values);
  const { seed, prompt, minTokenId, maxTokenId, requests, groups, prefixLength, suffixLength, outputLength } = values;
  const style = { seed, prompt, minTokenId, maxTokenId };
  const shape = { ...style, groups, prefixLength, suffixLength, outputLength };
  if (name === "shared-prefix") return sharedPrefixWorkload({ ...shape, requests });
  if (name === "multi-turn") {
    const { conversations, turns, thinkTime } = values;
    return multiTurnWorkload({ ...shape, conversations, turns, thinkTimeMs: thinkTime * 1000 });
  }
  if (!values.trace) throw invalid("--trace", "must name a file for the mooncake workload", values.trace);
  const trace = await readMooncakeTrace(values.trace, { blockSize: values.traceBlockSize, limit: requests });
  const { speedup, shrink, maxOutputLength } = values;
  return mooncakeWorkload(trace, { ...style, speedup, shrink, maxOutputLength });
}

/** An option that did nothing would give figures for a load that the user did not mean. */
function refuseOptionsOfOthers(workload: WorkloadName, values: BenchValues): void {
  for (const name of Object.values(OPTIONS_OF).flat()) {
    if (OPTIONS_OF[workload].includes(name) || values[name] === BENCH_OPTIONS[name].schema.parse(undefined)) continue;
    throw invalid(`--${kebabCase(name)}`, `must be left out of the ${workload} workload`, values[name]);
  }
}

async function publish(values: BenchValues, tables: string, data: object, page: string): Promise<void> {
  const json = `${JSON.stringify(data, null, 2)}\n`;
  process.stdout.write(values.json ? json : tables);
  if (values.saveJson) await writeFile(values.saveJson, json).catch(cannotWrite(values.saveJson));
  if (values.saveHtml) await writeFile(values.saveHtml, page).catch(cannotWrite(values.saveHtml));
}

async function checkWritable(path: string): Promise<void> {
  const existing = await stat(path).catch(() => undefined);
  if (existing?.isDirectory()) cannotWrite(path)("it is a folder");
  await access(existing ? path : dirname(path), constants.W_OK).catch(cannotWrite(path));
}

function cannotWrite(path: string): (cause: unknown) => never {
  return (cause) => {
    throw new StatorError(Code.InvalidArgument, `cannot write ${path}: ${messageOf(cause)}`, { cause });
  };
}

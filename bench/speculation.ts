import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { Command, Option } from "commander";
import { PRECISIONS, type Precision } from "../src/engine/onnx/convert/convert.js";
import { prepareOnnxModel } from "../src/worker/engines/onnx.js";
import { startLlamaServers } from "./peers/llama-server.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { isolate, Processes } from "./support/processes.js";
import { type TimedAnswer, timeAnswer } from "./support/timed-answer.js";
import { withMeshes } from "./support/with-mesh.js";

const LICENSE = readFileSync(new URL("../LICENSE", import.meta.url), "utf8").replace(/\s+/g, " ");
const CODE = `def summarize(orders):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        customer = order["customer"]
        totals[customer] = totals.get(customer, 0) + order["price"] * order["quantity"]
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    return [{"customer": name, "total": round(total, 2)} for name, total in ranked]`;
const TASKS = {
  Editing: `Rename the variable totals to sums in this function. Reply with only the code.\n\n${CODE}`,
  Quoting: `Repeat this passage word for word.\n\n${LICENSE.slice(LICENSE.indexOf("Subject to the terms")).slice(0, 600)}`,
  "Free chat": "I have a free weekend and live near the sea. What would you suggest that I do, and why?",
};

const options = new Command("bench/speculation.ts")
  .description("Times one user's decoding with and without speculation, beside llama-server's. The servers take turns.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
  .option("--draft-model <id or folder>", "the small one", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--precision <bits>").choices(PRECISIONS).default("q8"))
  .requiredOption("--llama-bin <folder>", "a llama.cpp that was built for this CPU")
  .requiredOption("--gguf <file>", "the model, at that precision")
  .requiredOption("--draft-gguf <file>", "the small one as Q8_0")
  .option("--output-length <tokens>", "the most in an answer", parseCount, 110)
  .option("--rounds <count>", "answers behind a median", parseCount, 3)
  .parse()
  .opts<
    Record<"model" | "draftModel" | "llamaBin" | "gguf" | "draftGguf", string> &
      Record<"outputLength" | "rounds", number> & { precision: Precision }
  >();

const { model, draftModel, precision, gguf } = options;
await prepareOnnxModel({ model, precision });
await prepareOnnxModel({ model: draftModel, precision: "q8" });
isolate();

const OWN = {
  Stator: [],
  "`--speculate ngram`": ["--speculate=ngram"],
  "`--draft-model`": ["--draft-model", draftModel],
};
const PEERS = {
  "llama-server, `ngram-simple`": ["--spec-type", "ngram-simple"],
  "The same, with 3-grams and drafts of 8": [
    "--spec-type",
    "ngram-simple",
    "--spec-ngram-simple-size-n",
    "3",
    "--spec-ngram-simple-size-m",
    "8",
  ],
  "llama-server, the draft model": ["--spec-type", "draft-simple", "--spec-draft-model", options.draftGguf],
};
const shared = ["--model", model, "--served-model-name=bench", `--precision=${precision}`];
const peer = {
  binFolder: options.llamaBin,
  gguf,
  threads: availableParallelism(),
  slots: 1,
  slotTokens: 1024,
  promptCacheMb: 0,
};

const answers = await withMeshes(
  Object.values(OWN).map((flags) => [...shared, ...flags]),
  (own) =>
    Processes.scope(async (processes) =>
      measure([...own, ...(await startLlamaServers(processes, peer, Object.values(PEERS)))]),
    ),
);
const speedOf = (own: TimedAnswer[]): number =>
  median(own.map(({ tokens, firstAt, lastAt }) => (1000 * (tokens - 1)) / (lastAt - firstAt)));
printTable(
  ["Tokens a second", ...Object.keys(TASKS)],
  Object.keys({ ...OWN, ...PEERS }).map((name, server) => [
    name,
    ...answers.map(
      (task) => `${speedOf(task[server]!).toFixed(1)} (${(speedOf(task[server]!) / speedOf(task[0]!)).toFixed(2)}x)`,
    ),
  ]),
);
const textsOf = (task: TimedAnswer[][]): Set<string> =>
  new Set(
    task
      .slice(0, Object.keys(OWN).length)
      .flat()
      .map(({ text }) => text),
  );
console.log(
  `Stator's answers are the same with speculation in ${answers.filter((task) => textsOf(task).size === 1).length} of ${answers.length} tasks.`,
);

/** By task, server and round. */
async function measure(urls: readonly string[]): Promise<TimedAnswer[][][]> {
  const ask = (url: string, content: string, tokens: number): Promise<TimedAnswer> =>
    timeAnswer(url, { messages: [{ role: "user", content }], max_tokens: tokens });
  for (const url of urls) await ask(url, "Hello", 4);
  const results: TimedAnswer[][][] = [];
  for (const content of Object.values(TASKS)) {
    const byServer = urls.map((): TimedAnswer[] => []);
    for (let round = 0; round < options.rounds; round++) {
      for (const [server, url] of urls.entries()) byServer[server]!.push(await ask(url, content, options.outputLength));
    }
    results.push(byServer);
  }
  return results;
}

import { connect } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { parseCount, printTable } from "./support/command-line.js";
import { costsOf, isolate, Processes, until, untilServed } from "./support/processes.js";
import { untilReady } from "./support/sim-mesh.js";
import { STATOR } from "./support/with-mesh.js";

const options = new Command("bench/streams.ts")
  .description("Holds many streamed chats open on one gateway process, over HTTP/2, and weighs it.")
  .option("--model <id>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--streams <count>", "open at once", parseCount, 50_000)
  .option("--seconds <count>", "how long all are held", parseCount, 60)
  .option("--heap <megabytes>", "limits the gateway's heap, as in a container", parseCount)
  .parse()
  .opts<{ model: string; streams: number; seconds: number; heap?: number }>();
await openCheckpoint(options.model, { weights: false });
isolate();

const STREAMS_PER_CONNECTION = 100;
const STREAMS_PER_WORKER = 250;
/** At twice this pace, two cores cannot make, pass on and read the tokens of 50,000 streams. */
const TOKEN_INTERVAL_MS = 8000;
const MOST_OPENING = 200;
const SLOW_WORKERS = fileURLToPath(new URL("support/slow-workers.ts", import.meta.url));
const QUESTION = "Tell me a long story about a lighthouse keeper, her cat, and the night on which the lamp went out. ";

await Processes.scope(async (processes) => {
  const { streams } = options;
  const url = "http://127.0.0.1:8000";
  const flags = [`--max-requests=${Math.ceil(1.2 * streams)}`, "--log-level=warn"];
  const heap = options.heap ? [`--max-old-space-size=${options.heap}`] : [];
  const pid = processes.start(process.execPath, [...heap, STATOR, "gateway", ...flags]);
  await until("the gateway's start", async () => (await fetch(`${url}/live`)).ok);
  const workers = Math.ceil(streams / STREAMS_PER_WORKER);
  const workerArgs = [workers, "127.0.0.1:7000", options.model, TOKEN_INTERVAL_MS].map(String);
  processes.start(process.execPath, [...process.execArgv, SLOW_WORKERS, ...workerArgs]);
  await untilReady(url, workers);
  await untilServed(url);
  const idleMb = costsOf(pid).residentMb;
  const chunks = new Int32Array(streams);
  const counts = { begun: 0, ended: 0 };
  let lastError = "";
  for (let first = 0; first < streams; first += STREAMS_PER_CONNECTION) {
    await until("room to open more", async () => first - counts.begun < MOST_OPENING || counts.ended > 0);
    if (counts.ended > 0) throw new Error(`a stream ended with ${counts.begun} open: ${lastError}`);
    const session = connect(url).on("error", () => {});
    for (let index = first; index < Math.min(first + STREAMS_PER_CONNECTION, streams); index++) {
      const messages = [{ role: "user", content: `${index}. ${QUESTION}` }];
      session
        .request({ ":method": "POST", ":path": "/v1/chat/completions", "content-type": "application/json" })
        .on("data", (data: Buffer) => {
          if (data.includes('"error"')) lastError = String(data);
          else if (data.includes("data:") && chunks[index]!++ === 0) counts.begun++;
        })
        .on("error", (error) => {
          lastError = error.message;
        })
        .on("close", () => counts.ended++)
        .end(JSON.stringify({ model: "bench", messages, stream: true, max_tokens: 400, ignore_eos: true }));
    }
  }
  await until("every first token", async () => counts.begun + counts.ended >= streams);
  const [before, cpuBefore] = [chunks.slice(), costsOf(pid).cpuMs];
  await sleep(1000 * options.seconds);
  const { residentMb, peakMb, cpuMs } = costsOf(pid);
  const flowing = chunks.filter((count, index) => count > before[index]!).length;
  if (counts.ended > 0 || flowing < streams) throw new Error(JSON.stringify({ ...counts, flowing }));
  printTable(
    ["Open streams", "Resident MB: idle", "At the end", "Peak", "KB a stream at the peak", "Share of a core"],
    [
      [
        streams,
        ...[idleMb, residentMb, peakMb, (1024 * (peakMb - idleMb)) / streams].map((value) => value.toFixed(0)),
        ((cpuMs - cpuBefore) / (1000 * options.seconds)).toFixed(2),
      ],
    ],
  );
});

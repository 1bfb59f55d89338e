import { connect } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { parseCount, printTable } from "./support/command-line.js";
import { costsOf, isolate, Processes, until } from "./support/processes.js";
import { startSimMesh } from "./support/sim-mesh.js";

const options = new Command("bench/streams.ts")
  .description("Holds many streamed chats open on one gateway process, over HTTP/2, and weighs it.")
  .option("--model <id or folder>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--streams <count>", "open at once", parseCount, 50_000)
  .option("--seconds <count>", "how long all are held", parseCount, 60)
  .parse()
  .opts<{ model: string; streams: number; seconds: number }>();
const { directory: model } = await openCheckpoint(options.model, { weights: false });
isolate();

const STREAMS_PER_CONNECTION = 100;
const STREAMS_PER_WORKER = 250;
/** More at once would wait in the gateway's queue. */
const MOST_OPENING = 4000;
const QUESTION = "Tell me a long story about a lighthouse keeper, her cat, and the night on which the lamp went out. ";

await Processes.scope(async (processes) => {
  const { streams } = options;
  const { url, pid } = await startSimMesh(processes, {
    model,
    workers: Math.ceil(streams / STREAMS_PER_WORKER),
    blockSize: 16,
    cacheTokens: 131_072,
    // A token about every 4 s on each stream, which two cores can make, pass on and read.
    speedup: 0.005,
    port: 8000,
    flags: [`--max-requests=${Math.ceil(1.2 * streams)}`],
  });
  const idleMb = costsOf(pid).residentMb;
  const chunks = new Int32Array(streams);
  const counts = { begun: 0, ended: 0 };
  for (let first = 0; first < streams; first += STREAMS_PER_CONNECTION) {
    await until("room to open more", async () => first - counts.begun < MOST_OPENING);
    const session = connect(url).on("error", () => {});
    for (let index = first; index < Math.min(first + STREAMS_PER_CONNECTION, streams); index++) {
      const messages = [{ role: "user", content: `${index}. ${QUESTION}` }];
      session
        .request({ ":method": "POST", ":path": "/v1/chat/completions", "content-type": "application/json" })
        .on("data", (data: Buffer) => data.includes("data:") && chunks[index]!++ === 0 && counts.begun++)
        .on("error", () => {})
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

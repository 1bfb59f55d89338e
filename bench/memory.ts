import { availableParallelism } from "node:os";
import { Command } from "commander";
import { prepareOnnxModel } from "../src/worker/engines/onnx.js";
import { startLlamaServers } from "./peers/llama-server.js";
import { parseCount, printTable } from "./support/command-line.js";
import { bytesOf, isolate, Processes } from "./support/processes.js";
import { timeAnswer } from "./support/timed-answer.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/memory.ts")
  .description("Measures the memory of one and of two workers in q8, and of a cached token beside llama-server's.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
  .requiredOption("--llama-bin <folder>", "a llama.cpp")
  .requiredOption("--gguf <file>", "the model as Q8_0")
  .option("--length <tokens>", "of the prompts that are cached", parseCount, 512)
  .parse()
  .opts<{ model: string; llamaBin: string; gguf: string; length: number }>();
const { model, gguf, length } = options;
await prepareOnnxModel({ model, precision: "q8" });
isolate();

const stator = ["--model", model, "--served-model-name=bench", "--router=round-robin"];
const ask = (url: string, id: number, tokens: number): Promise<unknown> =>
  timeAnswer(url, { prompt: `${id}.${" the".repeat(tokens - 2)}`, max_tokens: 1 });
const warm = async (url: string): Promise<number> => {
  for (const id of [1, 2]) await ask(url, id, 8);
  return bytesOf(/\0worker\0/);
};

const two = await withMesh([...stator, "--workers=2"], warm);
const [one, ownToken] = await withMesh([...stator, "--workers=1"], async (url) => {
  const before = await warm(url);
  // The first prompts also leave work space that later ones use.
  for (const id of [3, 4]) await ask(url, id, length);
  const settled = bytesOf(/\0worker\0/);
  for (const id of [5, 6, 7]) await ask(url, id, length);
  return [before, (bytesOf(/\0worker\0/) - settled) / (3 * length)];
});
// llama-server takes its whole cache at the start.
const peerWith = (slotTokens: number): Promise<number> =>
  Processes.scope(async (processes) => {
    const peer = { binFolder: options.llamaBin, gguf, threads: availableParallelism(), slots: 1, promptCacheMb: 0 };
    await startLlamaServers(processes, { ...peer, slotTokens }, [[]]);
    return bytesOf(/llama-server\0/);
  });
const peerToken = ((await peerWith(8192)) - (await peerWith(4096))) / 4096;

const compared = (bytes: number, other: number, unit: number): string[] => [
  (bytes / unit).toFixed(0),
  (other / unit).toFixed(0),
  (bytes / other).toFixed(2),
];
printTable(
  ["What", "Takes", "Against", "Ratio"],
  [
    ["Two workers against one, MiB", ...compared(two, one, 2 ** 20)],
    ["A cached token against llama-server's, KiB", ...compared(ownToken, peerToken, 2 ** 10)],
  ],
);

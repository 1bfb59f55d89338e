// `stator worker --engine sim`, with a script for a model. The scheduler, the prefix cache and its events are the real ones.
// It prints each prompt that it begins to answer. The model's template must be ChatML with think blocks.
import { readFileSync } from "node:fs";
import { ScheduledEngine } from "../../dist/engine/scheduler/scheduled-engine.js";
import { StepLoop } from "../../dist/engine/scheduler/step-loop.js";
import { SimRunner } from "../../dist/engine/sim/sim-runner.js";
import { TextModel } from "../../dist/prompt/text-model.js";
import { ENGINES } from "../../dist/worker/engines/table.js";
import type { EngineRequest } from "../../src/engine/engine.js";
import type { Chunk } from "../../src/engine/model-runner.js";

/** The file that SCRIPT names. It is read for each request. */
export interface Script {
  /** The answer to a prompt with no result of a tool, with one, and so on. */
  answers: string[];
  /** A worker that has said this prints "halted" and goes no further. One that takes the answer over does. */
  haltAfter?: string;
}

const HEADER = "<|im_start|>assistant\n<think>\n";
const THOUGHT = "I will take one step at a time.";

/** What a request has yet to say. A chunk leads back to its request by `sampling`. */
const parts = new WeakMap<object, { tokens: number[]; halts: boolean }>();

class ScriptedRunner extends SimRunner {
  override async step(chunks: readonly Chunk[]) {
    await super.step(chunks);
    const speaking = chunks.map(({ sampling }) => sampling && parts.get(sampling));
    if (speaking.some((part) => part?.halts && part.tokens.length === 0)) {
      console.log("halted");
      await new Promise(() => {});
    }
    return speaking.map((part) => part?.tokens.shift());
  }
}

async function partOf({ tokens }: EngineRequest, model: TextModel) {
  const { answers, haltAfter }: Script = JSON.parse(readFileSync(process.env.SCRIPT, "utf8"));
  const text = Buffer.concat(tokens.map((id) => model.tokenPiece(id))).toString();
  const said = text.slice(text.lastIndexOf(HEADER) + HEADER.length);
  // With thinking off, the prompt has closed the block.
  const thought = said.startsWith("\n</think>") ? "" : THOUGHT;
  const opening = `${thought}\n</think>\n\n`;
  const whole = `${opening}${answers[text.split("<tool_response>").length - 1] ?? "The script has ended."}<|im_end|>`;
  const isFresh = said === (thought ? "" : opening);
  if (isFresh) console.log(`prompt ${JSON.stringify({ at: Date.now(), tokens, text })}`);
  const halts = isFresh && haltAfter !== undefined && whole.includes(haltAfter);
  const rest = whole.slice(said.length, halts ? whole.indexOf(haltAfter) + haltAfter.length : undefined);
  return { tokens: await model.encodeChatPrompt(rest), halts };
}

const { load } = ENGINES.sim;
ENGINES.sim.load = async (options, hooks) => {
  const loaded = await load(options, hooks);
  const model = TextModel.load(loaded.textFiles);
  const cache = { blockSize: options.blockSize, blockCount: options.kvCacheTokens / options.blockSize };
  const limits = { contextLength: loaded.card.contextLength, maxSequences: 8, prefillChunkTokens: 2048 };
  const runner = new ScriptedRunner({ cache, tokenRange: { first: 0, end: 1 }, speedup: 10 });
  const connect = (onReport) => {
    const loop = new StepLoop(runner, limits, onReport);
    return (command) => loop.send(command);
  };
  const engine = new ScheduledEngine(connect, cache, hooks.listener);
  const generate = engine.generate.bind(engine);
  engine.generate = async function* (request, signal) {
    const sampling = { ...request.sampling };
    parts.set(sampling, await partOf(request, model));
    yield* generate({ ...request, sampling }, signal);
  };
  return { ...loaded, engine };
};

await import("../../dist/cli/main.js");

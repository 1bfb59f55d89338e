import { Command } from "commander";
import { median, parseCount, printTable } from "./support/command-line.js";
import { withMesh } from "./support/with-mesh.js";

const BATCHES = [1, 8];
const TARGET = 0.85;
const ITEMS: Record<string, object> = {
  "Typed fields": {
    type: "object",
    properties: { name: { type: "string" }, age: { type: "integer", minimum: 0 }, role: { enum: ["cook", "pilot"] } },
    required: ["name", "age", "role"],
  },
  "Text with a maxLength": { type: "string", maxLength: 80 },
  "Any object": { type: "object" },
};

const options = new Command("bench/constrained.ts")
  .description("Times answers of the same length with and without a schema, in turns, and prints medians.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--tokens <count>", "in each answer", parseCount, 128)
  .option("--rounds <count>", "measurements behind each median", parseCount, 5)
  .parse()
  .opts<{ model: string; tokens: number; rounds: number }>();

async function answer(url: string, fields: object, seed: number, tokens: number): Promise<void> {
  const messages = [{ role: "user", content: "List many people, with their ages and roles, as JSON." }];
  const body = JSON.stringify({ messages, max_tokens: tokens, temperature: 0.7, seed, ...fields });
  const response = await fetch(`${url}/v1/chat/completions`, { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
  const { usage } = (await response.json()) as { usage: { completion_tokens: number } };
  if (usage.completion_tokens !== tokens) throw new Error(`expected ${tokens} tokens, got ${usage.completion_tokens}`);
}

async function tokensPerSecond(url: string, fields: object, batch: number, round: number): Promise<number> {
  const start = performance.now();
  await Promise.all(
    Array.from({ length: batch }, (_, index) => answer(url, fields, round * batch + index, options.tokens)),
  );
  return (batch * options.tokens * 1000) / (performance.now() - start);
}

await withMesh(["--model", options.model, "--workers=1"], async (url) => {
  const rows = [];
  for (const [name, items] of Object.entries(ITEMS)) {
    // The array cannot end before max_tokens does.
    const schema = { type: "array", items, minItems: options.tokens };
    const contenders = [
      { ignore_eos: true },
      { response_format: { type: "json_schema", json_schema: { name: "list", schema } } },
    ];
    // Compiles the schema and caches the prompt.
    for (const fields of contenders) await answer(url, fields, 0, Math.min(16, options.tokens));
    for (const batch of BATCHES) {
      const samples = contenders.map((): number[] => []);
      for (let round = 0; round < options.rounds; round++) {
        for (const [index, fields] of contenders.entries())
          samples[index]!.push(await tokensPerSecond(url, fields, batch, round));
      }
      const [plain, constrained] = samples.map(median) as [number, number];
      const verdict = `${TARGET} ${constrained / plain >= TARGET ? "met" : "missed"}`;
      rows.push([name, batch, plain.toFixed(0), constrained.toFixed(0), (constrained / plain).toFixed(2), verdict]);
    }
  }
  printTable(["Array of", "Batch", "Plain tok/s", "Constrained tok/s", "Ratio", "Target"], rows);
});

import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test } from "vitest";
import { LocalMesh } from "../../support/local-mesh.js";
import { lacksPython, PYTHON } from "../../support/python.js";
import { MODEL } from "../../support/stator-process.js";

const SCRIPT = fileURLToPath(new URL("agents_sdk.py", import.meta.url));
/** A model that was trained on tools, such as HuggingFaceTB/SmolLM2-1.7B-Instruct. */
const TOOL_MODEL = process.env.STATOR_TOOL_MODEL;

async function expectAgentsToWork(model: string, ...flags: string[]) {
  const local = new LocalMesh();
  onTestFinished(() => local.close());
  // The SDK reads a slash in a model's name as a provider.
  await local.worker({ model, servedModelName: "smol", engine: "onnx", precision: "q8", kvCacheTokens: 4096 });
  const env = { OPENAI_BASE_URL: `${(await local.gateway()).url}/v1`, OPENAI_API_KEY: "none" };
  const { stdout } = await promisify(execFile)(PYTHON, [SCRIPT, "smol", ...flags], { env });
  const { tokens, ...seen } = JSON.parse(stdout);
  const [firstTurn, secondPrompt] = tokens;
  expect(secondPrompt).toBeGreaterThan(firstTurn);
  expect(seen).toEqual({
    pieces: expect.arrayContaining([" France", " Paris"]),
    fact: { city: "Paris", is_capital: expect.any(Boolean) },
    calls: ["Paris"],
    // Only the tool knows the temperature.
    answer: expect.stringContaining("23"),
  });
}

describe.skipIf(lacksPython("agents"))("the OpenAI Agents SDK", () => {
  test("streams, goes on from a stored response, parses structured output and runs a forced call", async () => {
    await expectAgentsToWork(MODEL, "--force-call");
  }, 240_000);

  test.skipIf(!TOOL_MODEL)(
    "does the same with STATOR_TOOL_MODEL, which calls the tool unforced",
    () => expectAgentsToWork(TOOL_MODEL),
    540_000,
  );
});

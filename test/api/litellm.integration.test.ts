import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { LocalMesh } from "../support/local-mesh.js";
import { lacksPython, PYTHON } from "../support/python.js";

const SCRIPT = fileURLToPath(new URL("litellm_overflow.py", import.meta.url));

test.skipIf(lacksPython("litellm"))("LiteLLM knows an overflow, streamed and whole", async () => {
  const local = new LocalMesh();
  const HOME = mkdtempSync(join(tmpdir(), "stator-litellm-"));
  onTestFinished(() => local.close().then(() => rmSync(HOME, { recursive: true })));
  await local.worker({ servedModelName: "sim", kvCacheTokens: 256 });
  const { url } = await local.gateway();
  // Without these it downloads its table of prices and its list of Anthropic's headers.
  const env = { HOME, LITELLM_LOCAL_MODEL_COST_MAP: "True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True" };
  const { stdout } = await promisify(execFile)(PYTHON, [SCRIPT, url], { env, cwd: HOME });
  const rows = JSON.parse(stdout);
  expect(rows).toHaveLength(21);
  // 300 words are refused by their tokens, and 3,000 by their characters.
  const expected = (words) => (words > 256 ? "ContextWindowExceededError" : "nothing");
  expect(rows).toEqual(rows.map(([provider, words, stream]) => [provider, words, stream, expected(words)]));
});

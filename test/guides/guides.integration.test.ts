import { readdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { runIsolated } from "../chaos/isolate.js";
import { ROOT } from "../examples/support/shell-blocks.js";
import { ggufOf } from "../support/gguf.js";
import { lacks } from "../support/programs.js";
import { lacksPython } from "../support/python.js";
import { MODEL, runStator } from "../support/stator-process.js";
import type { Settings } from "./follow-guide.js";

interface Needs {
  programs?: string[];
  python?: string[];
  /** Beside those of the global set-up. They are pulled first, since a guide runs with no network. */
  models?: string[];
  given?(): Promise<string>;
}

const FOLDER = join(ROOT, "docs/guides");
const LIMIT_MS = 240_000;

const block = (language: string, text: string): string => `\`\`\`${language}\n${text}\n\`\`\`\n`;

/** A running Ollama that has the model, made from the same weights in place of `ollama pull`. */
async function ollamaWithModel(): Promise<string> {
  const template =
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n";
  return [
    block("sh", "# Leave this running\nOLLAMA_NO_CLOUD=1 ollama serve"),
    block("text", "…Listening on…"),
    block(
      "modelfile",
      `# Save as Modelfile\nFROM ${await ggufOf(MODEL)}\nPARAMETER num_thread 1\nTEMPLATE """${template}"""`,
    ),
    block("sh", "ollama create smollm2:135m"),
  ].join("\n");
}

const NEEDS: Record<string, Needs> = {
  "agents-and-sdks.md": { programs: ["claude", "codex"], python: ["anthropic", "openai"] },
  "consul.md": { programs: ["consul", "nsenter", "openssl"] },
  "from-ollama.md": { programs: ["ollama", "llama-server"], given: ollamaWithModel },
  "gpu-host.md": { programs: ["openssl"] },
  "own-worker.md": { python: ["grpc", "grpc_tools"], given: async () => block("sh", `cp -r "${ROOT}/proto" .`) },
  "two-models.md": {
    models: [
      "HuggingFaceTB/SmolLM2-360M-Instruct",
      "sentence-transformers/all-MiniLM-L6-v2",
      "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
  },
};

/** A guide has a scratch home, so it is told where the models are. */
const CACHES = ["HF_HOME", "HF_HUB_CACHE", "STATOR_CACHE"].filter((name) => process.env[name]);
const ENV = {
  ...Object.fromEntries(CACHES.map((name) => [name, process.env[name]])),
  XDG_CACHE_HOME: process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"),
  CHECKPOINT_DISABLE: "1",
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
};

const isRoot = process.getuid?.() === 0;
if (!isRoot) process.stderr.write("\nSKIPPING the tests of the guides: they make namespaces, so they need root\n");

describe.skipIf(!isRoot || ["unshare", "ip", "curl", "jq"].some(lacks))("a reader can follow", () => {
  for (const name of readdirSync(FOLDER).filter((name) => name !== "README.md")) {
    const { programs = [], python = [], models = [], given } = NEEDS[name] ?? {};
    const isSkipped = programs.some(lacks) || (python.length > 0 && lacksPython(...python));

    test.skipIf(isSkipped)(name, { timeout: 2 * LIMIT_MS }, async () => {
      if (models.length > 0) {
        const { code, output } = await runStator(["models", "pull", ...models]);
        expect(code, output).toBe(0);
      }
      const settings: Settings = {
        page: join(FOLDER, name),
        given: (await given?.()) ?? "",
        env: ENV,
        limitMs: LIMIT_MS,
      };
      expect(await runIsolated(new URL("follow-guide.ts", import.meta.url), settings, LIMIT_MS + 20_000)).toBe(0);
    });
  }
});

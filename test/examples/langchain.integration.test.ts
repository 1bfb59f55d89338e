import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { lacksPython, PYTHON } from "../support/python.js";
import { killAll, runStator, StatorProcess } from "../support/stator-process.js";
import { ROOT } from "./support/shell-blocks.js";

const QUESTION = "Which model does Stator use to transcribe recordings?";
/** The README's command reads every page, which takes several times as long. */
const PAGES = ["api/audio", "operations/dashboard", "models/hub", "routing/routing"].map((name) =>
  join(ROOT, "docs/reference", `${name}.md`),
);

afterAll(killAll);

test.skipIf(lacksPython("langchain_cohere", "langchain_openai", "langchain_text_splitters"))(
  "the LangChain example answers from the docs, by embedding, reranking and chat in one mesh",
  async () => {
    const up = new StatorProcess([
      "up",
      "-f",
      join(ROOT, "examples/meshes/retrieval.yaml"),
      "--port=0",
      "--mesh-port=0",
    ]);
    const [, url] = await up.waitFor(/Stator is ready: .* at (\S+)/);
    const command = [PYTHON, join(ROOT, "examples/langchain/ask.py")];
    const env = { LANGSMITH_TRACING: "false" };
    const { code, stdout, output } = await runStator(["--gateway", url, QUESTION, ...PAGES], { command, env });
    expect(code, output).toBe(0);
    expect(stdout).toMatch(/whisper.*\nSources: audio\.md/is);
    const { recent } = await (await fetch(`${url}/v1/dashboard`)).json();
    expect(recent.map(({ model, outcome }) => `${model} ${outcome}`)).toEqual([
      "chat ok",
      "rerank ok",
      "embed ok",
      "embed ok",
    ]);
  },
);

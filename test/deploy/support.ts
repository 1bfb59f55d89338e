import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import OpenAI from "openai";
import { runIsolated } from "../chaos/isolate.js";
import { findProgram } from "../support/programs.js";

export const deployFile = (path: string) => fileURLToPath(new URL(`../../examples/deploy/${path}`, import.meta.url));

/** Gives a program's standard output, and throws all that it printed if it fails. */
export function run(name: string, args: string[], options: { input?: string; env?: object } = {}): Promise<string> {
  return new Promise((resolve, reject) => {
    const env = { ...process.env, ...options.env };
    const child = execFile(findProgram(name), args, { env }, (error, stdout) =>
      error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve(stdout),
    );
    child.stdin.end(options.input);
  });
}

/** One streamed, greedy answer. It is never retried. */
export async function complete(url: string, prompt: string, maxTokens: number, apiKey = "none", model = "tiny") {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
  const request = { model, prompt, max_tokens: maxTokens, temperature: 0, stream: true } as const;
  const answer = { text: "", finishReason: "" };
  for await (const { choices } of await client.completions.create(request)) {
    answer.text += choices[0].text;
    answer.finishReason = choices[0].finish_reason;
  }
  return answer;
}

/** Runs a script of this folder in namespaces of its own, and gives the report that it wrote. */
export async function runScenario(name: string, settings: object, limitMs: number) {
  const directory = await mkdtemp(join(tmpdir(), "stator-nomad-"));
  const reportPath = join(directory, "report.json");
  try {
    const code = await runIsolated(new URL(name, import.meta.url), { ...settings, reportPath }, limitMs);
    if (code !== 0) throw new Error(`the scenario exited with ${code}`);
    return JSON.parse(await readFile(reportPath, "utf8"));
  } finally {
    await rm(directory, { recursive: true });
  }
}

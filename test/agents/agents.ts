import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { findProgram } from "../support/programs.js";

/** How to run a coding agent once, without a terminal, against the gateway at `url`. */
export interface Agent {
  program: string;
  args(url: string, task: string): string[];
  env(url: string, home: string): Record<string, string>;
}

export const codex = (...flags: string[]): Agent => ({
  program: "codex",
  args: (url, task) => [
    ...["exec", "--skip-git-repo-check", "--sandbox=workspace-write", ...flags],
    ...[
      "model_provider=stator",
      `model_providers.stator={name="Stator",base_url="${url}/v1",env_key="STATOR_KEY",wire_api="responses"}`,
      ...["analytics.enabled=false", "feedback.enabled=false", "check_for_update_on_startup=false"],
    ].flatMap((setting) => ["-c", setting]),
    task,
  ],
  env: (_, home) => ({ CODEX_HOME: join(home, ".codex"), STATOR_KEY: "made-up" }),
});

export const claudeCode = (...flags: string[]): Agent => ({
  program: "claude",
  args: (_, task) => ["-p", task, "--allowedTools", "Bash(echo:*)", "--permission-mode=acceptEdits", ...flags],
  env: (url) => ({
    ANTHROPIC_BASE_URL: url,
    ANTHROPIC_API_KEY: "made-up",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    DISABLE_TELEMETRY: "1",
    DISABLE_ERROR_REPORTING: "1",
    DISABLE_AUTOUPDATER: "1",
  }),
});

/** A scratch home, with the folder `work` for the agent to work in. */
export function newHome(): string {
  const home = mkdtempSync(join(tmpdir(), "home-"));
  for (const name of ["work", "tmp", ".codex"]) mkdirSync(join(home, name));
  return home;
}

/** The agent gets nothing of this process's environment but PATH. Run it only inside `runIsolated`. */
export async function runAgent(agent: Agent, url: string, home: string, task: string) {
  const child = spawn(findProgram(agent.program), agent.args(url, task), {
    cwd: join(home, "work"),
    env: { PATH: process.env.PATH, HOME: home, TMPDIR: join(home, "tmp"), ...agent.env(url, home) },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  return { code, stdout, stderr };
}

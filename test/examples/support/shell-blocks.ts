import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { TOOLS } from "../../support/programs.js";
import { PYTHON } from "../../support/python.js";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/** Each `sh` block of a page, with the heading above it. */
export function shellBlocks(page: string): { heading: string; script: string }[] {
  const parts = readFileSync(join(ROOT, page), "utf8").matchAll(/^#+ ([^\n]+)|^```sh\n(.*?)^```/gms);
  const blocks = [];
  let heading = "";
  for (const [, title, script] of parts) {
    if (title) heading = title;
    else blocks.push({ heading, script });
  }
  return blocks;
}

/** Runs commands as a reader would, with the project's programs on the path. */
export function runShell(script: string, cwd = ROOT): Promise<{ code: number; stdout: string; stderr: string }> {
  const PATH = [join(ROOT, "node_modules/.bin"), process.env.PATH, join(TOOLS, "bin")].join(delimiter);
  const prelude = 'python() { command "$STATOR_TEST_PYTHON" "$@"; }\n';
  const env = { ...process.env, PATH, STATOR_TEST_PYTHON: PYTHON };
  return new Promise((resolve) => {
    execFile("bash", ["-ec", prelude + script], { cwd, env }, (error, stdout, stderr) =>
      resolve({ code: error ? Number(error.code ?? -1) : 0, stdout, stderr }),
    );
  });
}

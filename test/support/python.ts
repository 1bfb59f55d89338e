import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

export const PYTHON = process.env.STATOR_TEST_PYTHON || "python3";

/** For `describe.skipIf`, with top-level module names. A missing one is a loud skip for a user and a failure in CI. */
export function lacksPython(...modules: string[]): boolean {
  const probe = "import importlib.util as u, sys; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))";
  const { status, stdout } = spawnSync(PYTHON, ["-c", probe, ...modules], { encoding: "utf8" });
  const missing = status === 0 ? stdout.trim() : modules.join(" ");
  if (!missing) return false;
  if (process.env.CI) throw new Error(`${PYTHON} lacks ${missing}, and CI must run the tests that need it`);
  process.stderr.write(`\nSKIPPING the tests that need ${missing}: set STATOR_TEST_PYTHON to a Python that has it\n`);
  return true;
}

/** Runs a script that reads JSON and writes JSON. */
export function askPython(script: URL, question: unknown) {
  const options = { input: JSON.stringify(question), encoding: "utf8", maxBuffer: 2 ** 28 } as const;
  const { status, stdout, stderr } = spawnSync(PYTHON, [fileURLToPath(script)], options);
  if (status !== 0) throw new Error(stderr);
  return JSON.parse(stdout);
}

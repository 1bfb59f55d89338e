import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

/** Where the global set-up installs programs from conda-forge when PATH lacks them. */
export const TOOLS = fileURLToPath(new URL("../../.tools", import.meta.url));

export function findProgram(name: string): string | undefined {
  const folders = [...(process.env.PATH ?? "").split(delimiter), join(TOOLS, "bin")];
  return folders.map((folder) => join(folder, name)).find((path) => existsSync(path));
}

/** For `describe.skipIf`. A missing program is a loud skip for a user and a failure in CI. */
export function lacks(name: string): boolean {
  if (findProgram(name)) return false;
  if (process.env.CI) throw new Error(`${name} is not installed, and CI must run the tests that need it`);
  process.stderr.write(`\nSKIPPING the tests that need ${name}: put it, or micromamba, on PATH\n`);
  return true;
}

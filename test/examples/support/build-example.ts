import { cp, mkdtemp, rm, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { ROOT, runShell, shellBlocks } from "./shell-blocks.js";

const BUILT = ["gen", "stator", "bin", "dist"];

/** Builds a copy of an example by the commands in its README, short of `pip install`. Call `remove` afterwards. */
export async function buildExample(name: "python" | "go" | "browser") {
  const root = await mkdtemp(join(tmpdir(), "stator-example-"));
  const folder = join(root, "examples", name);
  const remove = () => rm(root, { recursive: true, force: true });
  const filter = (path: string) => !BUILT.includes(basename(path));
  await cp(join(ROOT, "examples", name), folder, { recursive: true, filter });
  await cp(join(ROOT, "proto"), join(root, "proto"), { recursive: true });
  await symlink(join(ROOT, "node_modules"), join(root, "node_modules"));
  const { script } = shellBlocks("examples/README.md").find(({ heading }) => heading.toLowerCase() === name);
  const { code, stderr } = await runShell(script.replace(/^pip install .*$/m, ""), root);
  if (code !== 0) {
    await remove();
    throw new Error(`the ${name} example did not build:\n${stderr}`);
  }
  return { folder, remove, run: (command: string) => runShell(command, folder) };
}

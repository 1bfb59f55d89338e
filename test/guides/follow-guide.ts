// Follows a guide as its reader would. It runs in namespaces of its own, so the page's ports and addresses are free.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { enterIsolation } from "../chaos/isolate.js";
import { Network } from "../chaos/network.js";
import { until } from "../chaos/until.js";
import { findProgram, TOOLS } from "../support/programs.js";
import { PYTHON } from "../support/python.js";
import { STATOR, StatorProcess } from "../support/stator-process.js";
import { type Step, shows, stepsOf } from "./steps.js";

export interface Settings {
  page: string;
  /** Steps, written as in a guide, that provide what the page says that its reader already has. */
  given: string;
  env: Record<string, string>;
  /** For the whole page. The step that is running then is reported. */
  limitMs: number;
}

const WAIT_MS = 90_000;
/** Only `stator` runs, and starts nothing. A step's other programs are replaced by ones that do nothing. */
const WITHOUT_GPU = `
stator() { if [ "$1" = up ]; then command stator "$@" --dry-run; else command stator "$@" --help | grep "^Usage: stator $1"; fi; }
vllm() { :; }; claude() { :; }; codex() { :; }`;
const ON_THE_CPU = 'stator() { command stator "$@" --device cpu; }';

const { page, given, env, limitMs } = enterIsolation<Settings>();
const [home, bin, work] = ["home", "bin", "work"].map((name) => join(tmpdir(), name));
for (const folder of [home, bin, work]) mkdirSync(folder);
const programs = { stator: `"${process.execPath}" "${STATOR}"`, python: `"${findProgram(PYTHON) ?? PYTHON}"` };
for (const [name, command] of Object.entries(programs)) {
  writeFileSync(join(bin, name), `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
}
const PATH = [bin, process.env.PATH, join(TOOLS, "bin")].join(delimiter);
/** All that a step's shell gets, so that no client finds a real key or a real home. */
const variables = Object.entries({ PATH, HOME: home, TMPDIR: tmpdir(), HF_HUB_OFFLINE: "1", ...env });

const steps = [...stepsOf(given), ...stepsOf(readFileSync(page, "utf8"))];
const network = new Network();
const hosts = new Set(steps.map(({ host }) => host).filter(Boolean));
const launchers = new Map(
  [...hosts].map((_, index) => network.addHost(`host${index}`)).map((host) => [host.address, host.launcher]),
);
const servers: StatorProcess[] = [];
let latest: [Step, StatorProcess];
setTimeout(() => {
  console.error(`The page took over ${limitMs / 1000} s.`);
  fail(...latest);
}, limitMs);

/** Each step gets a new shell, as it would in a new terminal. */
function start(step: Step, prelude = ""): StatorProcess {
  const { text, host } = step;
  const launcher = host ? launchers.get(host) : [];
  const command = [...launcher, "env", "-i", ...variables.map((pair) => pair.join("=")), "bash", "-ec"];
  const shell = new StatorProcess([`${prelude}\n${text}`], { command, cwd: work });
  shell.child.stdin.end();
  latest = [step, shell];
  return shell;
}

async function run(step: Step, prelude?: string): Promise<void> {
  let shell: StatorProcess;
  const succeeds = async (): Promise<boolean> => {
    shell = start(step, prelude);
    return (await shell.exited).code === 0 && shows(shell.output, step.output);
  };
  // A reader repeats `stator status` until the mesh has settled. Any other step must work the first time.
  const isRepeated = /^(#.*\n)?stator status.*\n$/.test(step.text);
  if (isRepeated) await until("the status", succeeds, 500, WAIT_MS).catch(() => fail(step, shell));
  else if (!(await succeeds())) fail(step, shell);
}

async function serve(step: Step, prelude?: string): Promise<void> {
  const server = start(step, prelude);
  const isReady = (): boolean => shows(server.output, step.output);
  await until("the server", () => isReady() || server.child.exitCode !== null, 20, WAIT_MS).catch(() => {});
  if (!isReady()) fail(step, server);
  servers.push(server);
}

function fail({ text, output = "" }: Step, shell: StatorProcess): never {
  const logs = servers.map((server) => server.output.slice(-2000)).join("\n---\n");
  console.error(`${page}:\n${text}\nshould succeed and print:\n${output}\n\nIt printed:\n${shell.output}`);
  console.error(`The servers printed:\n${logs}`);
  process.exit(1);
}

for (const step of steps) {
  if (step.file) {
    mkdirSync(dirname(join(work, step.file)), { recursive: true });
    writeFileSync(join(work, step.file), step.text);
  } else if (step.needsGpu) {
    await run({ ...step, output: undefined }, WITHOUT_GPU);
    // Later steps call it.
    if (step.isServer) await serve(step, ON_THE_CPU);
  } else await (step.isServer ? serve(step) : run(step));
}
process.exit(0);

import { spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { until } from "../chaos/until.js";
import { findProgram } from "../support/programs.js";
import { STATOR } from "../support/stator-process.js";
import { deployFile, run } from "./support.js";

export const ADDRESS = "http://127.0.0.1:4646";

const configOf = (consulAddress: string) => `
  bind_addr            = "127.0.0.1"
  disable_update_check = true
  log_level            = "error"
  consul { address = "${consulAddress}" }
  plugin "raw_exec" {
    config { enabled = true }
  }
  client {
    network_interface = "lo"
    # Room for the job's own requests, whatever this machine has.
    cpu_total_compute = 100000
    memory_total_mb   = 100000
    options = {
      # These would call the clouds' metadata addresses, and the other drivers their daemons.
      "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
      "driver.allowlist"     = "raw_exec"
    }
  }
`;

export const nomad = (...args: string[]) => run("nomad", args, { env: { NOMAD_ADDR: ADDRESS } });

/** Submits the example job, to run this build as Nomad's own user. */
export function submitJob(variables: object) {
  const recordExit = new URL(`record-exit.mjs?${new URLSearchParams({ folder: tmpdir() })}`, import.meta.url);
  const command = JSON.stringify([process.execPath, `--import=${recordExit}`, STATOR]);
  const own = { command, user: "", cache_dir: tmpdir(), gateways: 1 };
  const all = { ...own, drain_seconds: 1, min_healthy_time: "100ms", ...variables };
  const flags = Object.entries(all).map(([name, value]) => `-var=${name}=${value}`);
  return nomad("job", "run", "-detach", ...flags, deployFile("nomad/stator.nomad.hcl"));
}

export async function printAllocations(): Promise<void> {
  for (const { ID } of await nomadApi("job/stator/allocations")) {
    console.error(await nomad("alloc", "status", ID), await nomad("alloc", "logs", "-stderr", ID).catch(String));
  }
}

export async function workerAllocations() {
  return (await nomadApi("job/stator/allocations")).filter(({ TaskGroup }) => TaskGroup === "worker");
}

/** How each worker that has ended did so, by its own record: Nomad sometimes loses its executor, and reports -1. */
export async function workerExits(): Promise<string[]> {
  return (await workerAllocations())
    .filter(({ TaskStates }) => TaskStates?.worker.Events.some(({ Type }) => Type === "Terminated"))
    .map(({ ID, TaskStates }) => {
      if (TaskStates.worker.Restarts > 0) return "restarted";
      const record = join(tmpdir(), ID);
      return existsSync(record) ? `exit code ${readFileSync(record, "utf8")}` : "killed";
    });
}

export async function nomadApi(path: string) {
  return (await fetch(`${ADDRESS}/v1/${path}`)).json();
}

/** A dev agent on Nomad's usual ports, so only for a network namespace. It ends with its PID namespace. */
export async function startNomad(directory: string, consulAddress: string): Promise<void> {
  const config = join(directory, "nomad.hcl");
  writeFileSync(config, configOf(consulAddress));
  // As root, Nomad would change the machine's cgroups.
  const unprivileged = ["--user", "--map-user=65534", "--map-group=65534"];
  const agent = [findProgram("nomad"), "agent", "-dev", `-config=${config}`];
  spawn("unshare", [...unprivileged, ...agent], { stdio: ["ignore", "ignore", "inherit"] });
  await until("Nomad's node", async () => (await nomadApi("nodes").catch(() => []))[0]?.Status === "ready", 200);
}

import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { until } from "../chaos/until.js";
import { freePorts } from "../support/consul.js";
import { findProgram } from "../support/programs.js";
import { deployFile } from "./support.js";

/** A real Prometheus with the example's files. Only Consul's address and the intervals differ. */
export async function startPrometheus(directory: string, consulAddress: string) {
  const config = await readFile(deployFile("monitoring/prometheus.yml"), "utf8");
  const path = join(directory, "prometheus.yml");
  await writeFile(path, config.replace("127.0.0.1:8500", consulAddress).replace(/(?<=_interval: )\w+/g, "1s"));
  await copyFile(deployFile("monitoring/alerts.yml"), join(directory, "alerts.yml"));
  const address = `127.0.0.1:${(await freePorts(1))[0]}`;
  const flags = [`--config.file=${path}`, `--storage.tsdb.path=${directory}/data`, `--web.listen-address=${address}`];
  const child = spawn(findProgram("prometheus"), [...flags, "--log.level=error"], { stdio: "inherit" });
  const stop = async () => void (child.kill("SIGKILL") && (await once(child, "exit")));
  const isReady = async () => (await fetch(`http://${address}/-/ready`).catch(() => undefined))?.ok;
  await until("Prometheus", isReady, 100).catch((error) => stop().then(() => Promise.reject(error)));

  async function api(route: string, parameters: Record<string, string> = {}) {
    const response = await fetch(`http://${address}/api/v1/${route}?${new URLSearchParams(parameters)}`);
    const { data, error } = await response.json();
    if (error) throw new Error(`${JSON.stringify(parameters)}: ${error}`);
    return data;
  }

  async function values(query: string): Promise<number[]> {
    return (await api("query", { query })).result.map(({ value }) => Number(value[1]));
  }

  return { api, values, stop };
}

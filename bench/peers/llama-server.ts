import { join } from "node:path";
import { type Processes, untilServed } from "../support/processes.js";

export interface LlamaServer {
  binFolder: string;
  gguf: string;
  threads: number;
  slots: number;
  slotTokens: number;
  /** For prompts that have left their slots. */
  promptCacheMb: number;
}

const FIRST_PORT = 8080;

/** One server for each list of further arguments. Those that wait their turn use no CPU. */
export async function startLlamaServers(
  processes: Processes,
  server: LlamaServer,
  settings: readonly string[][],
): Promise<string[]> {
  const urls = [];
  for (const [index, setting] of settings.entries())
    urls.push(await startLlamaServer(processes, server, FIRST_PORT + index, setting));
  return urls;
}

async function startLlamaServer(
  processes: Processes,
  server: LlamaServer,
  port: number,
  setting: string[],
): Promise<string> {
  const flags = {
    "--model": server.gguf,
    "--alias": "bench",
    "--host": "127.0.0.1",
    "--port": port,
    "--threads": server.threads,
    "--threads-batch": server.threads,
    "--parallel": server.slots,
    "--ctx-size": server.slots * server.slotTokens,
    "--cache-ram": server.promptCacheMb,
  };
  const args = [...Object.entries(flags).flat().map(String), ...setting, "--offline", "--log-disable"];
  processes.start(join(server.binFolder, "llama-server"), args);
  const url = `http://127.0.0.1:${port}`;
  await untilServed(url);
  return url;
}

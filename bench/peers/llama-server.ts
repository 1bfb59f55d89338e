import { join } from "node:path";
import { type Processes, until, untilServed } from "../support/processes.js";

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
    urls.push(startLlamaServer(processes, server, FIRST_PORT + index, setting));
  for (const url of urls) await untilServed(url);
  return urls;
}

/** `index` tells apart the servers of one run. */
export async function startEmbeddingServer(
  processes: Processes,
  { batchTokens, ...server }: Omit<LlamaServer, "slotTokens" | "promptCacheMb"> & { batchTokens: number },
  index: number,
  setting: string[],
): Promise<string> {
  const flags = ["--embeddings", "--batch-size", `${batchTokens}`, "--ubatch-size", `${batchTokens}`, ...setting];
  const sized = { ...server, slotTokens: 2 * batchTokens, promptCacheMb: 0 };
  const url = startLlamaServer(processes, sized, FIRST_PORT + index, flags);
  await until(`an answer from ${url}`, async () => (await fetch(`${url}/health`)).ok);
  return url;
}

function startLlamaServer(processes: Processes, server: LlamaServer, port: number, setting: string[]): string {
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
  return `http://127.0.0.1:${port}`;
}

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

const PORT = 8080;

export async function startLlamaServer(processes: Processes, server: LlamaServer): Promise<string> {
  const flags = {
    "--model": server.gguf,
    "--alias": "bench",
    "--host": "127.0.0.1",
    "--port": PORT,
    "--threads": server.threads,
    "--threads-batch": server.threads,
    "--parallel": server.slots,
    "--ctx-size": server.slots * server.slotTokens,
    "--cache-ram": server.promptCacheMb,
  };
  const args = [...Object.entries(flags).flat().map(String), "--offline", "--log-disable"];
  processes.start(join(server.binFolder, "llama-server"), args);
  const url = `http://127.0.0.1:${PORT}`;
  await untilServed(url);
  return url;
}

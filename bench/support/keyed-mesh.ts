import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createParser } from "eventsource-parser";
import { request } from "undici";
import type { MeshStatus } from "../../src/mesh/mesh-status.js";
import { Processes, scratchFolder, until } from "./processes.js";
import { STATOR } from "./with-mesh.js";

/** Each key is its own name. */
const KEYS = [
  { name: "operator", operator: true },
  { name: "flood" },
  { name: "quiet" },
  { name: "triple", weight: 3 },
  { name: "person", priority: "interactive" },
];

export interface KeyedMesh {
  /** One for each gateway. */
  urls: string[];
  status(): Promise<MeshStatus>;
  /** Starts one more, and gives its process id. */
  addWorker(): number;
}

export interface Reply {
  status: number;
  retryAfter: number;
  text: string;
  firstTokenMs: number;
  endedAt: number;
  usage?: { prompt_tokens: number; completion_tokens: number; prompt_tokens_details: { cached_tokens: number } };
}

/** Runs `work` against gateways that have only a keys file, and workers with `workerFlags`, from the last build. */
export function withKeyedMesh<Result>(
  { port, gateways, workers, workerFlags }: { port: number; gateways: number; workers: number; workerFlags: string[] },
  work: (mesh: KeyedMesh) => Promise<Result>,
): Promise<Result> {
  const file = join(scratchFolder(), "keys.json");
  writeFileSync(file, JSON.stringify({ version: 1, keys: KEYS.map((entry) => ({ ...entry, key: entry.name })) }));
  const joining = `--join=127.0.0.1:${port + 1}`;
  const urls = Array.from({ length: gateways }, (_, index) => `http://127.0.0.1:${port + 2 * index}`);
  const status = (url = urls[0]!): Promise<MeshStatus> => getJson(`${url}/v1/mesh`, "operator");
  return Processes.scope(async (processes) => {
    const start = (...args: string[]): number =>
      processes.start(process.execPath, [STATOR, ...args, "--log-level=error"]);
    for (const index of urls.keys()) {
      const ports = [`--port=${port + 2 * index}`, `--mesh-port=${port + 2 * index + 1}`];
      start("gateway", ...ports, `--api-keys-file=${file}`, ...(index > 0 ? [joining] : []));
    }
    const addWorker = (): number => start("worker", joining, "--served-model-name=bench", ...workerFlags);
    for (let count = 0; count < workers; count++) addWorker();
    const isReady = async (url: string): Promise<boolean> =>
      (await status(url)).instances.filter(({ state }) => state === "ready").length === workers;
    for (const url of urls) await until("the mesh's start", () => isReady(url));
    return work({ urls, status, addWorker });
  });
}

export async function getJson<Body>(url: string, key: string): Promise<Body> {
  return (await fetch(url, { headers: { authorization: `Bearer ${key}` } })).json() as Promise<Body>;
}

/** Streams a greedy completion to its end. A refusal is a reply too. */
export async function complete(url: string, key: string, fields: object, onFirst?: () => void): Promise<Reply> {
  const sentAt = performance.now();
  const stream = { stream: true, stream_options: { include_usage: true } };
  const body = JSON.stringify({ temperature: 0, ignore_eos: true, ...stream, ...fields });
  const headers = { "content-type": "application/json", authorization: `Bearer ${key}` };
  const response = await request(`${url}/v1/completions`, { method: "POST", headers, body, headersTimeout: 0 });
  const retryAfter = Number(response.headers["retry-after"] ?? 0);
  const reply: Reply = { status: response.statusCode, retryAfter, text: "", firstTokenMs: 0, endedAt: 0 };
  const parser = createParser({
    onEvent({ data }) {
      if (data === "[DONE]") return;
      const { choices, usage, error } = JSON.parse(data);
      if (error) reply.status = error.type === "rate_limit_error" ? 429 : 500;
      if (reply.firstTokenMs === 0) onFirst?.();
      reply.firstTokenMs ||= performance.now() - sentAt;
      reply.text += choices?.[0]?.text ?? "";
      if (usage) reply.usage = usage;
    },
  });
  const decoder = new TextDecoder();
  for await (const chunk of response.body) parser.feed(decoder.decode(chunk, { stream: true }));
  return { ...reply, endedAt: performance.now() };
}

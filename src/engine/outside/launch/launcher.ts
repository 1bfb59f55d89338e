import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

/** What a worker asks of the server that it launches. */
export interface LaunchRequest {
  /** As `--model` gives it. */
  model: string;
  /** The name to serve it under. */
  name: string;
  port: number;
  /** Private to this user, and removed with the server. */
  folder: string;
  task: "generate" | "embed";
  /** Undefined for a worker that does both. */
  kvRole: "prefill" | "decode" | undefined;
  contextLength: number | undefined;
  maxBatchSize: number | undefined;
  /** The most LoRA adapters that the worker will serve at once. */
  maxLoras: number;
  /** Undefined if it has the host's cores to itself. */
  threads: number | undefined;
  /** The share of its GPU's memory that it may take. Undefined if it has the GPU to itself. */
  gpuShare: number | undefined;
}

export interface LaunchPlan {
  /** Where it will publish and replay its KV events. */
  events?: string;
  replay?: string;
  /** By flag. Undefined and false leave one out. */
  flags: Record<string, string | number | boolean | undefined>;
  variables?: Record<string, string>;
}

/** How to start one kind of server. */
export interface Launcher {
  /** The program, and any words that must come before its flags. `--engine-command` replaces them. */
  command: readonly string[];
  /** How to get the program, as a sentence. */
  howToInstall: string;
  plan(request: LaunchRequest): LaunchPlan | Promise<LaunchPlan>;
}

export const LOOPBACK = "127.0.0.1";

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, LOOPBACK);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** KV events carry prompts and have no authentication, so they go through socket files in the private folder. */
export function eventSockets(folder: string): { events: string; replay: string; config: object } {
  const [events, replay] = [`ipc://${folder}/events`, `ipc://${folder}/replay`];
  return { events, replay, config: { publisher: "zmq", endpoint: events, replay_endpoint: replay } };
}

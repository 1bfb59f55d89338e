import { execFileSync } from "node:child_process";
import { mkdtempSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { SimTiming } from "../../src/engine/sim/sim-runner.js";
import { type Processes, type Server, scratchFolder, untilServed } from "../support/processes.js";

/** It still logs a line for each request. A filter that stops that line also turns off its fast path for logging. */
const QUIET = { DYN_LOG: "off", HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" };
const LOOPBACK = "127.0.0.1";

/** Runs one of this folder's scripts, and gives the JSON that it prints last. */
export function runDynamoScript<Result>(python: string, script: string, ...args: (string | object)[]): Result {
  const path = fileURLToPath(new URL(script, import.meta.url));
  const texts = args.map((arg) => (typeof arg === "string" ? arg : JSON.stringify(arg)));
  const output = execFileSync(python, [path, ...texts], { env: { ...process.env, ...QUIET }, encoding: "utf8" });
  return JSON.parse(output.trim().split("\n").at(-1) || "null");
}

/** A file that gives Dynamo's mocker the timing of Stator's simulated engine. */
export function writeTimingProfile(python: string, timing: SimTiming): string {
  const path = join(scratchFolder(), "timing.npz");
  runDynamoScript(python, "dynamo_timing.py", path, timing);
  return path;
}

export interface DynamoMesh {
  python: string;
  /** A checkpoint's folder. */
  model: string;
  workers: number;
  blockSize: number;
  cacheTokens: number;
  timing: SimTiming;
  tokenizer: string;
  port: number;
}

/** Its frontend, with KV routing, over mockers in one process. Its publishers bind every interface, so isolate it. */
export async function startDynamo(processes: Processes, mesh: DynamoMesh): Promise<Server> {
  const env = {
    ...QUIET,
    DYN_DISCOVERY_BACKEND: "file",
    DYN_FILE_KV: mkdtempSync(join(scratchFolder(), "dynamo-")),
    // Or it would use its default tokenizer in place of one that fails to load.
    DYN_TOKENIZER_FALLBACK: "false",
    DYN_REQUEST_PLANE: "tcp",
    DYN_EVENT_PLANE: "zmq",
    DYN_TCP_RPC_HOST: LOOPBACK,
    DYN_TCP_RESPONSE_STREAM_HOST: LOOPBACK,
    DYN_EVENT_PLANE_HOST: LOOPBACK,
  };
  const logPath = join(scratchFolder(), `dynamo-${mesh.port}.log`);
  const log = openSync(logPath, "a");
  const start = (module: string, flags: Record<string, string | number>): number =>
    processes.start(
      mesh.python,
      ["-m", module, ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`)],
      env,
      log,
    );
  start("dynamo.mocker", {
    "model-path": mesh.model,
    "model-name": "bench",
    "num-workers": mesh.workers,
    "block-size": mesh.blockSize,
    "num-gpu-blocks-override": mesh.cacheTokens / mesh.blockSize,
    "planner-profile-data": writeTimingProfile(mesh.python, mesh.timing),
  });
  const pid = start("dynamo.frontend", {
    "http-host": LOOPBACK,
    "http-port": mesh.port,
    "router-mode": "kv",
    "router-min-initial-workers": mesh.workers,
    tokenizer: mesh.tokenizer,
  });
  const url = `http://${LOOPBACK}:${mesh.port}`;
  await untilServed(url).catch((cause) => {
    throw new Error(`Dynamo did not start:\n${readFileSync(logPath, "utf8")}`, { cause });
  });
  return { url, pid };
}

import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, isAbsolute, join, resolve } from "node:path";
import { onAbort } from "../../common/abort.js";
import { cacheFolder } from "../../common/cache-folder.js";
import { withFileLock } from "../../common/file-lock.js";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import { LaunchedServer } from "../../engine/outside/launch/launched-server.js";
import { freePort, type Launcher, type LaunchRequest, LOOPBACK } from "../../engine/outside/launch/launcher.js";
import { parseGgufReference } from "../../model/gguf-reference.js";
import { expandHome } from "../../model/hub/settings.js";
import { parseAdapters } from "../../model/lora/adapter-list.js";
import type { LoadHooks, ModelOptions } from "./definition.js";

/** Of a GPU's memory, for all the servers on it. Each also has a CUDA context outside its share. */
const SHARED_GPU_MEMORY = 0.85;

/** Runs `connect` with the address of the worker's server, and first starts that if the worker launches its own. */
export async function withServer<Result>(
  { serverName, launcher }: { serverName: string; launcher?: Launcher },
  task: LaunchRequest["task"],
  options: ModelOptions,
  hooks: LoadHooks,
  connect: (options: ModelOptions, hooks: LoadHooks) => Promise<Result>,
): Promise<Result> {
  const { launch, workersOnGpu = 1 } = options;
  if (!launch || !launcher) return connect(options, hooks);
  const command = launch.command ?? launcher.command;
  const run = async (): Promise<Result> => {
    const folder = await mkdtemp(join(tmpdir(), "stator-engine-"));
    let server: LaunchedServer | undefined;
    hooks.atEnd?.(async () => {
      await server?.close();
      await rm(folder, { recursive: true, force: true });
    });
    const request = requestOf(options, task, folder, await freePort());
    const { flags, variables, events, replay } = await launcher.plan(request);
    const own = Object.entries(flags).flatMap(([flag, value]) =>
      value === undefined || value === false ? [] : value === true ? [flag] : [flag, String(value)],
    );
    // The user's arguments come last, so that they win.
    server = new LaunchedServer(
      serverName,
      { words: [...command, ...own, ...launch.args], folder, variables },
      hooks.logger,
    );
    const outside = { url: `http://${LOOPBACK}:${request.port}`, apiKey: launch.apiKey, events, replay };
    hooks.logger.info({ url: outside.url }, `starting ${serverName}`);
    const ended = new AbortController();
    for (const signal of [hooks.signal, server.failure]) onAbort(signal, () => ended.abort(signal!.reason));
    const result = await connect({ ...options, outside }, { ...hooks, signal: ended.signal });
    server.hasServed = true;
    return result;
  };
  // A server measures the free memory as it starts, so two on one GPU must not start together.
  const lock = join(cacheFolder(), `gpu-${encodeURIComponent(process.env.CUDA_VISIBLE_DEVICES ?? "")}.lock`);
  return (workersOnGpu > 1 ? withFileLock(lock, run) : run()).catch((cause) => {
    if (!(cause instanceof StatorError && / ENOENT before it was ready/.test(cause.message))) throw cause;
    const advice = `${launcher.howToInstall} Or give its path in --engine-command.`;
    throw new StatorError(Code.FailedPrecondition, `${quote(command[0])} is not on the PATH. ${advice}`, { cause });
  });
}

/** The name that the built-in engine would give it too. */
export function servedNameOf(model: string): string {
  const path = expandHome(model);
  // The folder of a model that loads on demand need not be there yet.
  const isFolder = isAbsolute(path) || path.startsWith(".") || existsSync(path);
  return parseGgufReference(model)?.name ?? (isFolder ? basename(resolve(path)) : model.split("@")[0]!);
}

function requestOf(options: ModelOptions, task: LaunchRequest["task"], folder: string, port: number): LaunchRequest {
  const { model, contextLength, maxBatchSize, workersOnHost, workersOnGpu = 1, launch } = options;
  return {
    model,
    name: servedNameOf(model),
    port,
    folder,
    task,
    kvRole: launch!.kvRole,
    contextLength,
    maxBatchSize,
    maxLoras: options.maxLoras ?? parseAdapters(options.lora).length,
    threads: workersOnHost > 1 || launch!.setsThreads ? options.threads : undefined,
    gpuShare: workersOnGpu > 1 ? Number((SHARED_GPU_MEMORY / workersOnGpu).toFixed(3)) : undefined,
  };
}

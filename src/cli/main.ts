#!/usr/bin/env node
import { readFileSync } from "node:fs";
import { Command } from "commander";
import { messageOf } from "../common/stator-error.js";
import { surviveHangUp } from "../supervisor/stop-signals.js";
import { supervised } from "../supervisor/supervisor.js";
import { createLogger, printable } from "../telemetry/logger.js";
import { tracing } from "../telemetry/tracing.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import { addOptions, type OptionSpecs, resolveOptions, type Settings, type Values } from "./options/option-spec.js";

const { version, description } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
const program = new Command("stator").description(description).version(version);

const SERVERS = ["up", "gateway", "worker", "router", "processor", "encoder", "planner"];
// Before the command's modules load, which takes a while.
if (SERVERS.includes(process.argv[2]!)) surviveHangUp();
void supervised.sendHeartbeats();

type Run<Specs extends OptionSpecs> = (values: Values<Specs>, args: string[], flags: Settings) => Promise<void>;

/** Loads only the command that was asked for, so that a worker does not wait for the modules of every role. */
async function define<Specs extends OptionSpecs>(
  usage: string,
  summary: string,
  load: () => Promise<[Specs, Run<Specs>]>,
  parent = program,
): Promise<void> {
  const command = parent.command(usage).description(summary);
  const start = parent === program ? 2 : 3;
  if (!process.argv.slice(start, start + 2).includes(command.name())) return;
  const [specs, run] = await load();
  addOptions(command, specs).action(() => run(resolveOptions(specs, command.opts()), command.args, command.opts()));
}

await define("up", "run a gateway and its workers on this machine", async () => {
  const { UP_COMMAND_OPTIONS, runUp } = await import("./commands/up.js");
  return [UP_COMMAND_OPTIONS, (values, _, flags) => runUp(values, flags)];
});
await define("gateway", "serve every model in the mesh on one port", async () => {
  const { GATEWAY_COMMAND_OPTIONS, runGateway } = await import("../roles/gateway.js");
  return [GATEWAY_COMMAND_OPTIONS, runGateway];
});
await define("worker", "run a model and join a mesh", async () => {
  const { WORKER_COMMAND_OPTIONS, runWorker } = await import("../roles/worker.js");
  return [WORKER_COMMAND_OPTIONS, runWorker];
});
await define("router", "pick workers for an outside front end", async () => {
  const { ROUTER_COMMAND_OPTIONS, runRouter } = await import("../roles/router.js");
  return [ROUTER_COMMAND_OPTIONS, runRouter];
});
await define("processor", "turn chats with media into prompts for a model's workers", async () => {
  const { PROCESSOR_COMMAND_OPTIONS, runProcessor } = await import("../roles/processor.js");
  return [PROCESSOR_COMMAND_OPTIONS, runProcessor];
});
await define("encoder", "turn pictures, clips and recordings into embeddings", async () => {
  const { ENCODER_COMMAND_OPTIONS, runEncoder } = await import("../roles/encoder.js");
  return [ENCODER_COMMAND_OPTIONS, runEncoder];
});
await define("planner", "scale a mesh file's services through Nomad, or publish the counts for KEDA", async () => {
  const { PLANNER_COMMAND_OPTIONS, runPlanner } = await import("./commands/planner.js");
  return [PLANNER_COMMAND_OPTIONS, (values, _, flags) => runPlanner(values, flags)];
});
await define("chat [question...]", "talk to a model", async () => {
  const { CHAT_OPTIONS, runChat } = await import("./commands/chat.js");
  return [CHAT_OPTIONS, (values, words) => runChat(values, words.join(" "))];
});
await define("status", "list the mesh's instances", async () => {
  const { STATUS_OPTIONS, runStatus } = await import("./commands/status.js");
  return [STATUS_OPTIONS, runStatus];
});
await define("scale <service> <count>", "set how many replicas a service of a running mesh has", async () => {
  const { SCALE_OPTIONS, runScale } = await import("./commands/scale.js");
  return [SCALE_OPTIONS, (values, [service, count]) => runScale(values, service!, count!)];
});
await define("drain <instance>", "stop an instance or a model's workers, and lose no answer", async () => {
  const { DRAIN_OPTIONS, runDrain } = await import("./commands/drain.js");
  return [DRAIN_OPTIONS, (values, [target]) => runDrain(values, target!)];
});
const models = program.command("models").description("show, fill and free the caches of models");
await define(
  "list",
  "show each model's size on disk, and whether it is in use",
  async () => {
    const { LIST_OPTIONS, runList } = await import("./commands/models.js");
    return [LIST_OPTIONS, runList];
  },
  models,
);
await define(
  "pull <models...>",
  "download and convert what a worker would need",
  async () => {
    const { PULL_OPTIONS, runPull } = await import("./commands/models-pull.js");
    return [PULL_OPTIONS, runPull];
  },
  models,
);
await define(
  "rm <models...>",
  "remove models that are not in use",
  async () => {
    const { REMOVE_OPTIONS, runRemove } = await import("./commands/models.js");
    return [REMOVE_OPTIONS, runRemove];
  },
  models,
);
const lora = program.command("lora").description("list, add and remove the adapters of a running mesh");
await define(
  "list",
  "show each adapter, and how many workers have it",
  async () => {
    const { LORA_COMMAND_OPTIONS, runList } = await import("./commands/lora.js");
    return [LORA_COMMAND_OPTIONS, runList];
  },
  lora,
);
await define(
  "add <name> <path>",
  "serve a folder or a hub id, in place of any adapter of that name",
  async () => {
    const { ADD_OPTIONS, runAdd } = await import("./commands/lora.js");
    return [ADD_OPTIONS, runAdd];
  },
  lora,
);
await define(
  "rm <name>",
  "stop serving an adapter",
  async () => {
    const { LORA_COMMAND_OPTIONS, runRemove } = await import("./commands/lora.js");
    return [LORA_COMMAND_OPTIONS, runRemove];
  },
  lora,
);
await define("install <what>", "fetch what a device needs: cuda", async () => {
  const { INSTALL_OPTIONS, runInstall } = await import("./commands/install.js");
  return [INSTALL_OPTIONS, (values, [what]) => runInstall(values, what!)];
});
await define("bench [reports...]", "load an endpoint and report its speed, or compare reports", async () => {
  const { BENCH_OPTIONS, runBench } = await import("./commands/bench.js");
  return [BENCH_OPTIONS, runBench];
});
await define("conformance <address>", "check the worker at HOST:PORT against the protocol", async () => {
  const { CONFORMANCE_OPTIONS, runConformance } = await import("./commands/conformance.js");
  return [CONFORMANCE_OPTIONS, (values, [address]) => runConformance(values, address!)];
});

// A reader that has gone, as `head` does, must not bring down a server.
for (const output of [process.stdout, process.stderr]) output.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = 1;
  logUnexpected(createLogger("stator", "error"), error);
  const message = printable(messageOf(error));
  // Children that fail alike would each print it, so their supervisor prints it once.
  if (supervised.active) await supervised.tell({ kind: "failed", message });
  else process.stderr.write(`error: ${message}\n`);
}
await tracing.tracer?.close();
// Pipes are written asynchronously on some systems.
process.stdout.write("", () => process.exit());
